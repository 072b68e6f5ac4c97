#include "ramet/actors/host/vm_names.h"

#include <kj/debug.h>

namespace ramet {

Async<void> VmNames::claim(std::string tenant, Names names) {
  for (const std::string& name : names) {
    catalog_.require_free_vm_name(tenant, name);
    if (claimed_.contains({tenant, name})) {
      fail(ErrorCode::ALREADY_EXISTS, "a VM with the name '", name, "' is just being made");
    }
  }
  for (const std::string& name : names) {
    claimed_.emplace(tenant, name);
  }
  if (cluster_ == nullptr || names.empty()) {
    co_return;
  }
  bool is_held = false;
  KJ_DEFER(if (!is_held) { let_go(tenant, names); });
  auto claiming = failure_in(cluster_->claim_names(VmKind::kPrefix, tenant, names));
  const std::optional<Failure> failure = co_await kj::mv(claiming);
  if (failure) {
    auto releasing = failure_in(
        cluster_ == nullptr ? kj::READY_NOW : cluster_->release_names(VmKind::kPrefix, tenant, names));
    co_await kj::mv(releasing);
    fail(failure->code, failure->message);
  }
  is_held = true;
}

void VmNames::let_go(const std::string& tenant, const Names& names) {
  for (const std::string& name : names) {
    claimed_.erase({tenant, name});
  }
}

kj::Promise<void> VmNames::give_up(const std::string& tenant, const Names& names) {
  kj::Promise<void> released = cluster_ == nullptr || names.empty()
                                   ? kj::READY_NOW
                                   : cluster_->release_names(VmKind::kPrefix, tenant, names);
  return failure_in(kj::mv(released)).ignoreResult().attach(kj::defer([=, this] { let_go(tenant, names); }));
}

}  // namespace ramet
