// Gives a VM a VMM, by a boot, from a stored snapshot or from a keeper, and waits until its guest takes
// commands.
#pragma once

#include "ramet/actors/host/guest_networks.h"
#include "ramet/actors/host/keepers.h"
#include "ramet/actors/host/vmm_launcher.h"

namespace ramet {

class VmStarter {
 public:
  using Launched = Message<msg::Launched>;

  struct Start {
    VmId vm;
    std::string snapshot;  // Without one, the VM boots as its record says.
    bool renames;          // The guest gets this VM's identity.
    Message<api::Egress> egress;
  };

  VmStarter(kj::AsyncIoContext& io, Services& services, Vmms& vmms, GuestNetworks& networks,
            Keepers& keepers);

  // A failure leaves neither a VMM nor a file.
  kj::Promise<Launched> start(const Start& start);

  void prepare_spare() { launcher_.prepare_spare(); }

  // Puts a VM that was started ahead under its tenant's quota, and gives it its network.
  kj::Promise<void> assign(const VmId& vm, api::Egress::Reader egress);

  // Connects to a VMM that runs already, unless there is a connection, and says how it stands.
  kj::Promise<Launched> attach(const VmId& vm);

  // Starts the first process of a fork tree. With a `new_name`, the guest gets an identity of its own.
  kj::Promise<Launched> launch(const VmId& vm, const std::string& new_name, const LaunchPlan& plan,
                               RunDirectory::Endpoints endpoints, const FileId& top_layer);

  // Ends a part of a boot as soon as it is lost, and adds the console's last lines to its failure.
  kj::Promise<void> watch_boot(const VmId& vm, uint64_t offset, kj::Promise<void> booting);

  // Fails with `incompatible` if this host can't run a `saved::Machine`. Each CPU model is tried only once.
  kj::Promise<void> check_cpu(Bytes machine);

 private:
  kj::Promise<Launched> start_with(const Start& start, RunDirectory::Endpoints endpoints,
                                   const FileId& top_layer);
  kj::Promise<Launched> keep(const Launched& ready);
  kj::Promise<Launched> greet_and_cap(VmmLink& vmm, const Message<api::VmSize>& size);
  kj::Promise<Launched> await_restore(const VmId& vm, const std::string& new_name,
                                      const Message<api::VmSize>& size);
  kj::Promise<Launched> await_boot(const VmId& vm, const std::string& new_name, const LaunchPlan& plan);
  kj::Promise<void> wait_for_console(const VmId& vm, const std::string& text, uint64_t offset);

  kj::Timer& timer_;
  Services& services_;
  const Deadlines& deadlines_;
  Vmms& vmms_;
  GuestNetworks& networks_;
  Keepers& keepers_;
  VmmLauncher launcher_;
  std::set<std::string> runnable_models_;
  kj::TaskSet tasks_{ignore_failures()};
};

}  // namespace ramet
