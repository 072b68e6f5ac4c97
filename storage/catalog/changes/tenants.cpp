#include "ramet/storage/catalog/changes/tenants.h"

#include "ramet/storage/catalog/changes/bucket.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/notices.h"
#include "ramet/storage/catalog/changes/tokens.h"
#include "ramet/storage/catalog/changes/usage.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Change = records::Notice::Change;

bool is_drained(const CatalogReader& catalog) {
  const auto node = find_record<records::Node>(catalog.source(), keys::kNode);
  return node && catalog.shared(concat(shared_keys::kDrained, view((*node)->getId())));
}

}  // namespace

void put_tenant(Transaction& transaction, const Message<api::TenantInfo>& info) {
  transaction.batch().put(keys::tenant(view(info->getName())), encode(info));
  note_change_of_rights(transaction);
  leave_notice(transaction, tenant_subject(view(info->getName())), Change::PRESENT);
}

void delete_tenant(Transaction& transaction, std::string_view name) {
  std::ignore = transaction.tenant(name);
  if (name == kDefaultTenant) {
    fail(ErrorCode::INVALID_ARGUMENT, "the default tenant can't be deleted");
  }
  const uint64_t vms = transaction.count_owned(name, VmKind::kPrefix);
  const uint64_t snapshots = transaction.count_owned(name, SnapshotKind::kPrefix);
  const uint64_t repositories = transaction.count_owned(name, RepositoryKind::kPrefix);
  if (vms + snapshots + repositories > 0) {
    fail(ErrorCode::WRONG_STATE, "tenant ", name, " still has VMs (", vms, "), snapshots or images (",
         snapshots, ") or repositories (", repositories, "); delete those first");
  }
  delete_cached_steps(transaction, name);
  delete_templates_of(transaction, name);
  delete_tokens(transaction, keys::owned(name, TokenKind::kPrefix));
  transaction.erase_all(keys::of(name));
  transaction.batch().erase(keys::tenant(name));
  note_change_of_rights(transaction);
  leave_notice(transaction, tenant_subject(name), Change::DELETED);
}

void introduce_tenants(Transaction& transaction) {
  put_tenant(transaction, Message<api::TenantInfo>::build([](auto root) {
               root.setName(std::string(kDefaultTenant));
               root.setCreatedUnixNanos(unix_nanos_now());
             }));
  for (const VmRecord& record : transaction.vms("", "", SIZE_MAX)) {
    own(transaction, kDefaultTenant, VmKind::kPrefix, view(record->getId()));
    put_vm(transaction, VmId(record->getId()), record, record);
    settle_meter(transaction, *record, unix_nanos_now(), has_vmm(*record));
  }
  for (const SnapshotInfo& info : transaction.published("", "", SIZE_MAX)) {
    own(transaction, kDefaultTenant, SnapshotKind::kPrefix, view(info->getId()));
  }
}

void own(Transaction& transaction, std::string_view tenant, std::string_view kind, std::string_view id) {
  std::ignore = transaction.tenant(tenant);
  // An import or a clone may have begun before the drain.
  if (kind != TokenKind::kPrefix && transaction.is_in_cluster() && is_drained(transaction)) {
    fail(ErrorCode::UNAVAILABLE, "its node was drained meanwhile; try again");
  }
  transaction.batch().put(concat(keys::owned(tenant, kind), id), encode_reference(id));
  transaction.add_to_count(keys::owned_count(tenant, kind), +1);
  transaction.notes.changed.insert({std::string(id), tenant_subject(tenant)});
}

void disown(Transaction& transaction, std::string_view tenant, std::string_view kind, std::string_view id) {
  transaction.batch().erase(concat(keys::owned(tenant, kind), id));
  transaction.add_to_count(keys::owned_count(tenant, kind), -1);
  transaction.notes.changed.insert({std::string(id), tenant_subject(tenant)});
}

}  // namespace ramet::storage
