#include "ramet/api/access/rights.h"

#include <algorithm>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

// Lists of what is allowed, so that a new method is closed to narrow tokens until it is named here.
template <typename Interface>
bool is_among(uint64_t interface_id, uint16_t method_id, std::initializer_list<std::string_view> names) {
  const auto methods = capnp::Schema::from<Interface>().getMethods();
  return interface_id == capnp::typeId<Interface>() && method_id < methods.size() &&
         std::ranges::count(names, view(methods[method_id].getProto().getName())) > 0;
}

bool is_for_using_vm(uint64_t interface_id, uint16_t method_id) {
  constexpr std::array kWhole = {capnp::typeId<api::ByteSink>(), capnp::typeId<api::Files>(),
                                 capnp::typeId<api::FileWatch>(), capnp::typeId<api::PortStream>(),
                                 capnp::typeId<api::Process>()};
  return std::ranges::count(kWhole, interface_id) > 0 ||
         is_among<api::Tenant>(interface_id, method_id, {"info", "getVm"}) ||
         is_among<api::Vm>(interface_id, method_id,
                           {"info", "exec", "readConsole", "writeConsole", "suspend", "resume", "stop",
                            "start", "listCommands", "attach", "spawn", "signalCommand", "files", "connect",
                            "connectSsh", "preview", "readServiceLog", "restartService"});
}

bool is_for_reading_repository(uint64_t interface_id, uint16_t method_id) {
  return is_among<api::Tenant>(interface_id, method_id, {"info", "getRepository"}) ||
         is_among<api::Repository>(interface_id, method_id,
                                   {"info", "listBranches", "listCommits", "listTree", "readFile", "diff"});
}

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
    fail(ErrorCode::PERMISSION_DENIED, "only an administrator may do this");
  }
}

bool Rights::may_call(uint64_t interface_id, uint16_t method_id) const {
  const auto scope = token_->getScope();
  return scope.isAdmin() || scope.isTenant() || (scope.isVm() && is_for_using_vm(interface_id, method_id)) ||
         (scope.isRepository() && is_for_reading_repository(interface_id, method_id));
}

VmId Rights::vm_in_scope(std::string_view id) const {
  if (const auto scope = token_->getScope(); scope.isVm() && view(scope.getVm()) != id) {
    fail(ErrorCode::NOT_FOUND, "there is no VM '", VmId(id), "' for this token");
  }
  return VmId(id);
}

storage::VmRecord Rights::vm(const storage::CatalogReader& catalog, std::string_view id) const {
  return catalog.vm(visible_tenant(), vm_in_scope(id));
}

storage::SnapshotInfo Rights::snapshot(const storage::CatalogReader& catalog,
                                       std::string_view id_or_name) const {
  return is_admin() && is_id(SnapshotKind::kPrefix, id_or_name) ? catalog.published(SnapshotId(id_or_name))
                                                                : catalog.published(tenant_, id_or_name);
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
      root.setTenant(vm(catalog, view(scope.getVm()))->getTenant());
      root.initScope().setVm(scope.getVm());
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
