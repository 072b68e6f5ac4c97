// Has every effect on processes and guests, each with a deadline, so that the actors only decide.
//
// It lives on the I/O thread, which must never wait for the disk. It reads VMs' records and never changes
// them.
#pragma once

#include "ramet/actors/core/cluster_hooks.h"
#include "ramet/actors/core/idempotency.h"
#include "ramet/actors/core/task.h"
#include "ramet/actors/host/activity.h"
#include "ramet/actors/host/template_booter.h"
#include "ramet/actors/host/vm_names.h"
#include "ramet/schema/rpc/background_tasks.h"

namespace ramet {

class Host {
 public:
  Host(kj::AsyncIoContext& loop, IoThread& thread, Services& services)
      : io(loop),
        vmms(io, services),
        networks(services.settings.network, vmms),
        keepers(io, services, vmms),
        starter(io, services, vmms, networks, keepers),
        templates(io, services, vmms, keepers, starter),
        activity(io.provider->getTimer(), services.settings.idle, vmms),
        idempotency(services, thread),
        vm_names(services.catalog, cluster_) {}

  // Runs an actor's effect until it ends or stop() is called. `finish` gets its outcome either way. The work
  // returns its reply or nothing, at once or as a promise.
  template <typename Reply, typename Work>
  void run(const Work& work, const Finish<Message<Reply>>& finish) {
    const auto bound = [&] { return work(*this); };
    auto working = effects_.until_stopped(kj::evalNow([&]() -> kj::PromiseForResult<decltype(bound), void> {
      effects_.require_running();
      if constexpr (std::is_void_v<decltype(bound())>) {
        bound();
        return kj::READY_NOW;
      } else {
        return bound();
      }
    }));
    tasks_.add(working.then([finish](auto... reply) { finish(Message<Reply>(reply...)); },
                            [finish](kj::Exception&& failure) { finish(to_failure(failure)); }));
  }

  // Fails every effect, now and later. VMMs run on.
  void stop() { effects_.stop(); }

  // Without a cluster, the last two have nothing to do.
  void join_cluster(ClusterHooks* cluster) { cluster_ = cluster; }

  kj::Promise<Holdings> holdings_elsewhere(const std::string& tenant) {
    return cluster_ == nullptr ? Holdings() : cluster_->holdings(tenant);
  }

  kj::Promise<void> claim_name(std::string_view kind, const std::string& tenant, const std::string& name) {
    return cluster_ == nullptr ? kj::READY_NOW : cluster_->claim_names(kind, tenant, {name});
  }

  kj::AsyncIoContext& io;
  Vmms vmms;
  GuestNetworks networks;
  Keepers keepers;
  VmStarter starter;
  TemplateBooter templates;
  Activity activity;
  Idempotency idempotency;
  VmNames vm_names;
  Condition vm_updated;  // A VM's actor notifies it before it answers a change of the VM's rights.

 private:
  ClusterHooks* cluster_ = nullptr;
  BackgroundTasks effects_;
  kj::TaskSet tasks_{ignore_failures()};
};

}  // namespace ramet
