#include "ramet/storage/catalog/git_refs.h"

#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {

std::string find_ref(const CatalogReader& catalog, const RepositoryId& id, std::string_view name) {
  const auto found = find_record<records::Reference>(catalog.source(), concat(keys::refs(id), name));
  return found ? (*found)->getTarget() : "";
}

}  // namespace ramet::storage
