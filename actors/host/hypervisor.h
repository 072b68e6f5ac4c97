#pragma once

#include <map>

#include "ramet/actors/core/cluster_hooks.h"
#include "ramet/actors/guest/callers.h"
#include "ramet/actors/guest/process.h"
#include "ramet/actors/host/disk_limiter.h"
#include "ramet/actors/host/system/host_network.h"
#include "ramet/actors/host/vmm_launcher.h"
#include "ramet/actors/host/vmm_link.h"
#include "ramet/schema/network/node_ranges.h"
#include "ramet/storage/catalog/merge.h"

namespace ramet {

// Does to VMMs and keepers what the actors decide: messages.capnp says what each request means. It reads the
// catalog's records and never changes them. It lives on the I/O thread, which must never wait for the disk,
// so it has a clerk make and remove its files.
class Hypervisor {
 public:
  template <typename Struct>
  using Answer = kj::Promise<Message<Struct>>;

  Hypervisor(kj::AsyncIoContext& io, Services& services);

  // hypervisor.cpp: the beginning and the end of VMMs.
  Answer<msg::Launched> handle(msg::Launch::Reader request);
  Answer<msg::Launched> handle(msg::Attach::Reader request);
  Answer<msg::Exited> handle(msg::Watch::Reader request);
  Answer<msg::Exited> handle(msg::Stop::Reader request);
  Answer<msg::Done> handle(msg::Terminate::Reader request);
  Answer<msg::Done> handle(msg::Sweep::Reader request);
  Answer<msg::Done> handle(msg::SetEgress::Reader request);

  // hypervisor_snapshots.cpp
  Answer<msg::Frozen> handle(msg::Freeze::Reader request);
  Answer<msg::Done> handle(msg::Thaw::Reader request);
  Answer<msg::Stored> handle(msg::Store::Reader request);
  Answer<msg::Done> handle(msg::Release::Reader request);
  Answer<msg::BootedTemplate> handle(msg::BootTemplate::Reader request);
  void drop_merged_layers(const std::vector<VmId>& vms);

  // Never resolves. Sends the consoles of the guests that boot to become this tenant's templates.
  kj::Promise<void> follow_boots(const std::string& tenant, api::ByteSink::Client output,
                                 std::map<VmId, uint64_t> offsets = {});

  // hypervisor_activity.cpp
  Answer<msg::Done> handle(msg::AwaitIdle::Reader request);
  Answer<msg::Done> handle(msg::Doze::Reader request);
  Answer<msg::Surveyed> handle(msg::Survey::Reader request);
  Answer<msg::Done> handle(msg::Hold::Reader request);
  Answer<msg::HeldVms> handle(msg::Tend::Reader request);
  Answer<msg::Done> handle(msg::Sleep::Reader request);

  // hypervisor_cluster.cpp. Without neighbours, the first two have nothing to do.
  Answer<msg::Holdings> handle(msg::CountHoldings::Reader request);
  Answer<msg::Done> handle(msg::ClaimName::Reader request);
  kj::Promise<void> claim_name(std::string_view kind, const std::string& tenant, const std::string& name);
  void join_cluster(ClusterHooks* cluster) { cluster_ = cluster; }

  // The link whose calls reach the VM's guest, now or when it next runs.
  AgentLink& lasting_agent(const VmId& vm);

  // Until the promise is dropped, the guest runs for one part of this many.
  kj::Promise<void> slow_down(const VmId& vm, unsigned factor);

  // Fails with `incompatible` if this host can't run a `saved::Machine`.
  kj::Promise<void> check_cpu(Bytes machine);

  // Runs a request until it ends or stop() is called. `finish` gets its outcome either way.
  template <typename Request, typename Finish>
  void serve(const Message<Request>& request, Finish finish) {
    auto answer = kj::evalNow([&] {
      if (stopped_) {
        fail(ErrorCode::UNAVAILABLE, "the node is stopping");
      }
      return requests_.wrap(handle(*request));
    });
    tasks_.add(answer.then([finish](auto reply) { finish(reply); },
                           [finish](kj::Exception&& failure) { finish(to_failure(failure)); }));
  }

  // Fails every request, now and later. VMMs run on.
  void stop() {
    stopped_ = true;
    requests_.cancel(to_exception({ErrorCode::UNAVAILABLE, "the node is stopping"}));
  }

  // Bytes go around the actors, through the rest. Unless the VM is awake, ask its actor to resume it first.
  [[nodiscard]] bool is_awake(const VmId& vm);
  AgentLink& agent(const VmId& vm);
  kj::Promise<void> write_console(const VmId& vm, Bytes data);
  void serve_callers_with(GuestCallers::Handler handler) { callers_.set_handler(std::move(handler)); }
  [[nodiscard]] NodeRanges node_ranges() { return NodeRanges(*network_.for_guest({})); }
  [[nodiscard]] const RunDirectory& run_directory() const { return run_; }
  [[nodiscard]] kj::AsyncIoContext& io() const { return io_; }

 private:
  using Fate = msg::Terminate::Fate;

  // Connects to the VM's VMM if need be, and returns whether it has one.
  bool find_vmm(const VmId& vm);
  VmmLink& link(const VmId& vm);
  VmmLink& add_link(const VmId& vm, File socket, bool has_agent);
  // Takes effect at once. The promise, which may be dropped, resolves when its files are removed.
  kj::Promise<void> terminate(const VmId& vm, Fate commands, std::string_view failure = "");

  // These two have the clerk make a VM's endpoints and empty files, and discard files.
  kj::Promise<RunDirectory::Endpoints> prepare(const VmId& vm, std::vector<FileId> files);
  kj::Promise<void> discard(std::vector<FileId> files);

  Answer<msg::Launched> launch(msg::Launch::Reader request, RunDirectory::Endpoints endpoints,
                               const FileId& top_layer);
  Answer<msg::Launched> keep(const Message<msg::Launched>& ready);
  Message<control::Network> network_for(const VmId& vm, api::Egress::Reader egress);
  kj::Promise<void> set_network(const VmId& vm, api::Egress::Reader egress);
  kj::Promise<void> boot_template(const VmId& vm, const LaunchPlan& plan, RunDirectory::Endpoints endpoints,
                                  const FileId& top_layer);

  kj::Promise<void> spawn(const SnapshotId& snapshot, RunDirectory::Endpoints endpoints,
                          const FileId& top_layer, control::Network::Reader network);
  Answer<msg::Launched> greet_and_cap(VmmLink& vmm, const Message<api::VmSize>& size);
  Answer<msg::Launched> await_restore(const VmId& vm, const std::string& new_name,
                                      const Message<api::VmSize>& size);
  Answer<msg::Launched> await_boot(const VmId& vm, const std::string& new_name, const LaunchPlan& plan);
  kj::Promise<void> wait_for_console(const VmId& vm, const std::string& text, uint64_t offset);

  // Ends a part of a boot as soon as it is lost, and adds the console's last lines to its failure.
  kj::Promise<void> watch_boot(const VmId& vm, uint64_t offset, kj::Promise<void> booting);

  struct KeeperLink {
    kj::Own<Connection> connection;
    control::Keeper::Client keeper;
    kj::ForkedPromise<pid_t> pid;
  };

  KeeperLink& keeper(const SnapshotId& snapshot);
  void add_keeper(const SnapshotId& snapshot, File socket, api::VmSize::Reader size);
  Answer<msg::Frozen> freeze(const VmId& vm, const SnapshotId& snapshot, const FileId& next_layer,
                             control::Vmm::AfterCut then, const Message<api::VmSize>& size,
                             File pagemap = {});

  struct Base {
    std::string layer;
    std::string snapshot;  // Whose memory that is, if that is known.
  };
  Answer<msg::Stored> store(const SnapshotId& snapshot, Base base);
  Answer<msg::Stored> store(const SnapshotId& snapshot, Base base, File pagemap, const FileId& output);

  kj::AsyncIoContext& io_;
  kj::Timer& timer_;
  Services& services_;
  storage::Catalog& catalog_;
  const Deadlines& deadlines_;
  RunDirectory run_;
  HostNetwork network_;
  VmmLauncher launcher_;
  std::map<VmId, kj::Own<VmmLink>> vmms_;
  std::map<VmId, kj::Own<AgentLink>> awaited_;  // Of suspended VMs whose commands had clients.
  std::map<SnapshotId, KeeperLink> keepers_;
  std::map<VmId, kj::Canceler> idle_waits_;
  std::map<VmId, std::string> templates_;  // Those that boot, with their tenants.

  // What a VMM was last told about the network.
  struct Told {
    Message<api::Egress> egress;
    uint64_t edition = 0;
  };
  std::map<VmId, Told> networks_;

  DiskLimiter disk_limiter_;

  // While the clerk makes or removes a VM's socket, that says nothing about its VMM.
  std::multiset<VmId> at_clerk_;
  IoThread clerk_;
  GuestCallers callers_;
  ClusterHooks* cluster_ = nullptr;
  std::set<std::string> runnable_machines_;
  bool stopped_ = false;
  kj::Canceler requests_;
  kj::TaskSet tasks_;
};

// Hands a layer's file to a VMM or a keeper.
void offer_layer(control::Layer::Builder layer, const FileId& id, File file);

// The same for a disk's next top layer, which they may write to until it is sealed.
void offer_top_layer(control::Layer::Builder layer, const storage::FileStore& files, const FileId& id,
                     File file);

[[noreturn]] void fail_for_keeper(const char* outcome, const kj::Exception& exception);

inline Hypervisor::Answer<msg::Done> when_done(kj::Promise<void> promise) {
  return promise.then([] { return Message<msg::Done>(); });
}

}  // namespace ramet
