#pragma once

#include <map>

#include "ramet/actors/host/guest_process.h"
#include "ramet/actors/host/vmm_launcher.h"
#include "ramet/actors/host/vmm_link.h"

namespace ramet {

// Does to VMMs and keepers what the actors decide: messages.capnp says what each request means. It reads the
// catalog and never changes it. It lives on the I/O thread.
class Hypervisor {
 public:
  template <typename Struct>
  using Answer = kj::Promise<Message<Struct>>;

  Hypervisor(kj::AsyncIoContext& io, Services& services);

  Answer<msg::Started> handle(msg::Start::Reader request);
  Answer<msg::Started> handle(msg::Attach::Reader request);
  Answer<msg::Exited> handle(msg::Watch::Reader request);
  Answer<msg::Frozen> handle(msg::Freeze::Reader request);
  Answer<msg::Done> handle(msg::Thaw::Reader request);
  Answer<msg::Stored> handle(msg::Store::Reader request);
  Answer<msg::Done> handle(msg::Release::Reader request);
  Answer<msg::Done> handle(msg::Terminate::Reader request);
  Answer<msg::Done> handle(msg::Sweep::Reader request);
  Answer<msg::Frozen> handle(msg::Bake::Reader request);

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

  // Bytes go around the actors, through these.
  kj::Promise<GuestProcess> exec(const VmId& vm, api::Command::Reader command, OptionalSink output,
                                 OptionalSink errors);
  kj::Promise<void> write_console(const VmId& vm, Bytes data);
  [[nodiscard]] const RunDirectory& run_directory() const { return run_; }

 private:
  // Connects to the VM's VMM if need be, and returns whether it has one.
  bool find_vmm(const VmId& vm);
  VmmLink& link(const VmId& vm);
  VmmLink& add_link(const VmId& vm, File socket);
  void terminate(const VmId& vm);
  control::Keeper::Client keeper(const SnapshotId& snapshot);

  kj::Promise<void> spawn(const SnapshotId& snapshot, RunDirectory::Endpoints endpoints,
                          const FileId& top_layer);
  Answer<msg::Started> make_ready(const VmId& vm, const std::optional<std::string>& new_name);
  Answer<msg::Frozen> freeze(const VmId& vm, const SnapshotId& snapshot, control::Vmm::AfterCut then);
  Answer<msg::Stored> store(const SnapshotId& snapshot, std::vector<FileId> base);

  void discard(const VmId& vm, const SnapshotId& snapshot);
  kj::Promise<void> finish_boot(const VmId& vm);
  kj::Promise<void> wait_for_console(const VmId& vm, const std::string& text);
  [[nodiscard]] std::string console_tail(const VmId& vm) const;

  struct KeeperLink {
    kj::Own<Connection> connection;
    control::Keeper::Client keeper;
  };

  kj::AsyncIoContext& io_;
  kj::Timer& timer_;
  Services& services_;
  const Deadlines& deadlines_;
  const storage::FileStore& files_;
  RunDirectory run_;
  std::map<VmId, kj::Own<VmmLink>> vmms_;
  std::map<SnapshotId, KeeperLink> keepers_;
  bool stopped_ = false;
  kj::Canceler requests_;
  kj::TaskSet tasks_;
};

}  // namespace ramet
