// The part of a transaction that keeps tenants, their tokens, and the account of what they have and use.

#include "ramet/storage/catalog/changes/transaction.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Change = records::Notice::Change;

constexpr size_t kTokensForgottenAtOnce = 16;

// Where else a token is listed.
std::vector<std::string> index_keys_of(api::TokenInfo::Reader token) {
  std::vector<std::string> found;
  if (const auto scope = token.getScope(); scope.isVm() || scope.isRepository()) {
    found.push_back(keys::tokens_for(view(scope.isVm() ? scope.getVm() : scope.getRepository().getId())));
  }
  if (token.getMaker().size() > 0) {
    found.push_back(keys::tokens_for(view(token.getMaker())));
  }
  if (token.getExpiresUnixNanos() > 0) {
    found.push_back(keys::token_expiry(token.getExpiresUnixNanos()));
  }
  for (std::string& key : found) {
    key += view(token.getId());
  }
  return found;
}

bool is_drained(const CatalogReader& catalog) {
  const auto node = find_record<records::Node>(catalog.source(), keys::kNode);
  return node && catalog.shared(concat(shared_keys::kDrained, view((*node)->getId())));
}

}  // namespace

void Transaction::put_tenant(const Message<api::TenantInfo>& info) {
  batch_.put(keys::tenant(view(info->getName())), encode(info));
  notify(concat(shared_keys::kTenants, view(info->getName())), Change::PRESENT);
}

void Transaction::delete_tenant(std::string_view name) {
  std::ignore = tenant(name);
  if (name == kDefaultTenant) {
    fail(ErrorCode::INVALID_ARGUMENT, "the default tenant can't be deleted");
  }
  const uint64_t vms = count_owned(name, VmKind::kPrefix);
  const uint64_t snapshots = count_owned(name, SnapshotKind::kPrefix);
  const uint64_t repositories = count_owned(name, RepositoryKind::kPrefix);
  if (vms + snapshots + repositories > 0) {
    fail(ErrorCode::WRONG_STATE, "tenant ", name, " still has VMs (", vms, "), snapshots (", snapshots,
         ") or repositories (", repositories, "); delete those first");
  }
  delete_cached_steps(name);
  delete_templates_of(name);
  delete_tokens(keys::owned(name, TokenKind::kPrefix));
  erase_all(keys::of(name));
  batch_.erase(keys::tenant(name));
  notify(concat(shared_keys::kTenants, name), Change::DELETED);
}

void Transaction::introduce_tenants() {
  put_tenant(Message<api::TenantInfo>::build([](auto root) {
    root.setName(std::string(kDefaultTenant));
    root.setCreatedUnixNanos(unix_nanos_now());
  }));
  for (const VmRecord& record : vms("", "", SIZE_MAX)) {
    own(kDefaultTenant, VmKind::kPrefix, view(record->getId()));
    put_vm(VmId(record->getId()), record, record);
    settle_meter(*record, unix_nanos_now(), has_vmm(*record));
  }
  for (const SnapshotInfo& info : published("", "", SIZE_MAX)) {
    own(kDefaultTenant, SnapshotKind::kPrefix, view(info->getId()));
  }
}

void Transaction::own(std::string_view tenant, std::string_view kind, std::string_view id) {
  std::ignore = this->tenant(tenant);
  // An import or a clone may have begun before the drain.
  if (kind != TokenKind::kPrefix && is_in_cluster() && is_drained(*this)) {
    fail(ErrorCode::UNAVAILABLE, "its node was drained meanwhile; try again");
  }
  batch_.put(concat(keys::owned(tenant, kind), id), encode_reference(id));
  add_to_count(keys::owned_count(tenant, kind), +1);
}

void Transaction::disown(std::string_view tenant, std::string_view kind, std::string_view id) {
  batch_.erase(concat(keys::owned(tenant, kind), id));
  add_to_count(keys::owned_count(tenant, kind), -1);
}

void Transaction::add_token(const Message<records::Token>& token) {
  const auto info = token->getInfo();
  const std::string_view tenant = view(info.getTenant());
  for (const auto& first :
       list_records<records::Reference>(batch_, keys::kTokenExpiries, "", kTokensForgottenAtOnce)) {
    const TokenId id(first->getTarget());
    if (const auto old = find_token(id);
        old && (*old)->getInfo().getExpiresUnixNanos() <= info.getCreatedUnixNanos()) {
      delete_token(id);
    }
  }
  if (count_owned(tenant, TokenKind::kPrefix) >= api::MAX_TOKENS) {
    fail(ErrorCode::QUOTA_EXCEEDED, "tenant ", tenant, " has ", api::MAX_TOKENS,
         " tokens, which is the limit");
  }
  if (info.getMaker().size() > 0 && !find_token(TokenId(info.getMaker()))) {
    fail(ErrorCode::UNAUTHENTICATED, "the token has been revoked");
  }
  // Its subject may have gone since the request was checked.
  if (const auto scope = info.getScope(); scope.isVm()) {
    std::ignore = vm(VmId(scope.getVm()));
  } else if (scope.isRepository()) {
    std::ignore = repository(RepositoryId(scope.getRepository().getId()));
  }
  insert_token(token);
}

void Transaction::insert_token(const Message<records::Token>& token) {
  const auto info = token->getInfo();
  notify(view(info.getId()), Change::PRESENT);
  own(view(info.getTenant()), TokenKind::kPrefix, view(info.getId()));
  batch_.put(keys::token(TokenId(info.getId())), encode(token));
  for (const std::string& key : index_keys_of(info)) {
    batch_.put(key, encode_reference(view(info.getId())));
  }
}

void Transaction::delete_token(const TokenId& id) {
  const auto token = find_token(id);
  if (!token) {
    fail(ErrorCode::NOT_FOUND, "there is no token '", id, "'");
  }
  disown(view((*token)->getInfo().getTenant()), TokenKind::kPrefix, id.str());
  batch_.erase(keys::token(id));
  for (const std::string& key : index_keys_of((*token)->getInfo())) {
    batch_.erase(key);
  }
  deleted_tokens_.push_back(id);
  notify(id.str(), Change::DELETED);
  // This goes no deeper than api::MAX_TOKEN_DEPTH.
  delete_tokens(keys::tokens_for(id.str()));
}

void Transaction::delete_tokens(std::string_view index) {
  for (const auto& reference : list_records<records::Reference>(batch_, index)) {
    // It may have gone with its maker by now.
    if (const TokenId id(reference->getTarget()); find_token(id)) {
      delete_token(id);
    }
  }
}

void Transaction::charge_bytes(std::string_view tenant, std::string_view vm, int64_t change) {
  add_to_count(keys::kStoredBytes, change);
  if (!tenant.empty()) {
    add_to_count(keys::stored_by(tenant), change);
  }
  if (!vm.empty()) {
    add_to_count(keys::stored_by(VmId(vm)), change);
  }
}

void Transaction::settle_meter(records::Vm::Reader record, int64_t until_unix_nanos, bool runs_on) {
  const VmId id(record.getId());
  const auto before = settled_meter(id);
  const auto after = meter(record, until_unix_nanos).with([&](auto root) {
    root.setRunningSinceUnixNanos(runs_on ? until_unix_nanos : 0);
  });
  batch_.put(keys::meter(id), encode(after));
  if (before->getRunningSinceUnixNanos() > 0) {
    const std::string_view tenant = view(record.getTenant());
    batch_.put(
        keys::meter(tenant), encode(meter(tenant).with([&](auto root) {
          root.setCpuSeconds(root.getCpuSeconds() + (after->getCpuSeconds() - before->getCpuSeconds()));
          root.setMemoryByteSeconds(root.getMemoryByteSeconds() +
                                    (after->getMemoryByteSeconds() - before->getMemoryByteSeconds()));
        })));
  }
}

void Transaction::note_alive() {
  add_to_count(keys::kAlive, unix_nanos_now() - last_alive_unix_nanos());
}

void Transaction::stop_meter_at_last_alive(const VmId& id) {
  settle_meter(*vm(id), last_alive_unix_nanos(), false);
}

}  // namespace ramet::storage
