#include "ramet/api/access/rights.h"

#include "ramet/schema/error.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {
namespace {

constexpr const char* kOnlyAdministrators = "only an administrator may do this";

}  // namespace

Rights::Rights()
    : Rights(*Message<api::TokenInfo>::build([](auto root) {
        root.setTenant(std::string(kDefaultTenant));
        root.initScope().setAdmin();
      })) {}

Rights::Rights(api::TokenInfo::Reader token) : token_(token), tenant_(token.getTenant()) {}

Rights Rights::acting_as(std::string tenant) const {
  require_admin();
  Rights acting = *this;
  acting.tenant_ = std::move(tenant);
  acting.acts_as_tenant_ = true;
  return acting;
}

void Rights::require_admin() const {
  if (!is_admin()) {
    fail(ErrorCode::PERMISSION_DENIED, kOnlyAdministrators);
  }
}

std::string_view Rights::refusal_of(uint64_t interface_id, uint16_t method_id) const {
  using Needed = annotations::Scope;
  // A method that this node doesn't have fails by itself.
  const Method* method = Method::find(interface_id, method_id);
  const Needed needed = method != nullptr ? method->scope : Needed::TENANT;
  const auto scope = token_->getScope();
  if (scope.isAdmin() || needed == Needed::ANY) {
    return "";
  }
  if (scope.isTenant()) {
    return needed != Needed::ADMIN ? "" : kOnlyAdministrators;
  }
  if (scope.isVm()) {
    return needed == Needed::VM ? "" : "this token is only for using one VM";
  }
  return scope.isRepository() && needed == Needed::REPOSITORY ? ""
                                                              : "this token is only for using one repository";
}

VmId Rights::vm_in_scope(const storage::CatalogReader& catalog, std::string_view id_or_name) const {
  const auto scope = token_->getScope();
  if (!scope.isVm()) {
    return catalog.vm_id(tenant_, id_or_name);
  }
  // It must not learn which other names there are.
  if (view(scope.getVm()) != id_or_name &&
      catalog.find_named_vm(tenant_, id_or_name) != view(scope.getVm())) {
    fail(ErrorCode::NOT_FOUND, "there is no VM '", printable(id_or_name), "' for this token");
  }
  return VmId(scope.getVm());
}

storage::VmRecord Rights::vm(const storage::CatalogReader& catalog, std::string_view id) const {
  return catalog.vm(visible_tenant(), vm_in_scope(catalog, id));
}

storage::SnapshotInfo Rights::snapshot(const storage::CatalogReader& catalog,
                                       std::string_view id_or_name) const {
  const bool may_be_anyones = is_admin() && is_id(SnapshotKind::kPrefix, id_or_name);
  return catalog.published(
      may_be_anyones ? std::string(catalog.published(SnapshotId(id_or_name))->getTenant()) : tenant_,
      id_or_name);
}

storage::RepositoryRecord Rights::repository(const storage::CatalogReader& catalog,
                                             std::string_view id_or_name) const {
  if (is_admin() && is_id(RepositoryKind::kPrefix, id_or_name)) {
    const auto record = catalog.find_repository_anywhere(RepositoryId(id_or_name));
    return record ? *record : catalog.repository(RepositoryId(id_or_name));
  }
  const auto scope = token_->getScope();
  const auto record = catalog.find_repository(tenant_, id_or_name);
  if (!record || scope.isVm() ||
      (scope.isRepository() && scope.getRepository().getId() != (*record)->getInfo().getId())) {
    fail(ErrorCode::NOT_FOUND, "there is no repository '", printable(id_or_name), "'");
  }
  return *record;
}

bool Rights::sees(api::TokenInfo::Reader other) const {
  return is_admin() || (view(other.getTenant()) == tenant_ && !other.getScope().isAdmin());
}

Message<api::TokenInfo> Rights::delegate(const storage::CatalogReader& catalog,
                                         api::Scope::Reader scope) const {
  return Message<api::TokenInfo>::build([&](auto root) {
    root.setTenant(tenant_);
    if (scope.isVm()) {
      const storage::VmRecord record = vm(catalog, view(scope.getVm()));
      root.setTenant(record->getTenant());
      root.initScope().setVm(record->getId());
    } else if (scope.isRepository() && scope.getRepository().getAccess() <= api::Access::REWRITE) {
      const auto record = repository(catalog, view(scope.getRepository().getId()));
      root.setTenant(record->getInfo().getTenant());
      root.initScope().initRepository().setId(record->getInfo().getId());
      root.getScope().getRepository().setAccess(scope.getRepository().getAccess());
    } else if (scope.isAdmin()) {
      require_admin();
      root.initScope().setAdmin();
    } else if (!scope.isTenant()) {
      fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that kind of scope");
    } else if (!token_->getScope().isAdmin()) {
      fail(ErrorCode::PERMISSION_DENIED, "only an administrator makes tokens for a whole tenant");
    }
  });
}

}  // namespace ramet
