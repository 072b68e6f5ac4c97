// Checks a whole store, for `ramet fsck`.
#pragma once

#include <stop_token>

#include "ramet/storage/catalog/catalog.h"

namespace ramet::storage {

// Reads every record and every stored page, and changes nothing. The catalog may be in use meanwhile.
Message<api::StoreReport> check_store(Catalog& catalog, const std::stop_token& stop = {});

}  // namespace ramet::storage
