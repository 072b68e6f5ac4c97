// Changes to tenants, and to the index of what each owns.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"
#include "ramet/storage/catalog/shared_keys.h"

namespace ramet::storage {

void put_tenant(Transaction& transaction, const Message<api::TenantInfo>& info);
void delete_tenant(Transaction& transaction, std::string_view name);

// The subject of a tenant's notices, and of its entry in a bucket.
inline std::string tenant_subject(std::string_view name) {
  return concat(shared_keys::kTenants, name);
}

// Gives the default tenant all that a store without tenants has.
void introduce_tenants(Transaction& transaction);

void own(Transaction& transaction, std::string_view tenant, std::string_view kind, std::string_view id);
void disown(Transaction& transaction, std::string_view tenant, std::string_view kind, std::string_view id);

}  // namespace ramet::storage
