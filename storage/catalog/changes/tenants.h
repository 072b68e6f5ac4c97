// Changes to tenants, and to the index of what each owns.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

void put_tenant(Transaction& transaction, const Message<api::TenantInfo>& info);
void delete_tenant(Transaction& transaction, std::string_view name);

// Gives the default tenant all that a store without tenants has.
void introduce_tenants(Transaction& transaction);

void own(Transaction& transaction, std::string_view tenant, std::string_view kind, std::string_view id);
void disown(Transaction& transaction, std::string_view tenant, std::string_view kind, std::string_view id);

}  // namespace ramet::storage
