// Reads the catalog's copy of a repository's refs.
#pragma once

#include "ramet/storage/catalog/catalog_reader.h"

namespace ramet::storage {

// The refs that Ramet keeps for itself. Clients and events see none of them.
constexpr std::string_view kOwnRefs = "refs/ramet/";

// The object that one of a repository's refs named after the last push, or empty.
std::string find_ref(const CatalogReader& catalog, const RepositoryId& id, std::string_view name);

}  // namespace ramet::storage
