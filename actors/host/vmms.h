// The node's links to its VMMs and their agents, from a VM's first socket to its last file.
#pragma once

#include <map>

#include "ramet/actors/guest/callers.h"
#include "ramet/actors/host/disk_limiter.h"
#include "ramet/actors/host/vmm_link.h"

namespace ramet {

// What becomes of the clients that follow a VM's commands when its VMM ends.
enum class Followers {
  kFail,
  kWait,  // For the VM's next VMM.
};

class Vmms {
 public:
  Vmms(kj::AsyncIoContext& io, Services& services);

  // These two make a VM's endpoints and empty files, and discard files.
  kj::Promise<RunDirectory::Endpoints> prepare(const VmId& vm, std::vector<FileId> files);
  kj::Promise<void> discard(std::vector<FileId> files);

  VmmLink& add(const VmId& vm, File socket, bool has_agent);

  // Connects to the VM's VMM if need be, and returns whether it has one.
  bool find(const VmId& vm);

  // Throws `wrongState` if there is none.
  VmmLink& link(const VmId& vm);

  // Resolves when the VM's VMM ends, or at once if it has.
  kj::Promise<Message<msg::Exited>> watch(const VmId& vm);
  kj::Promise<Message<msg::Exited>> shut_down(const VmId& vm, std::chrono::milliseconds grace);

  // Ends a VM's VMM at once, if it has one. Calls to its guest fail with `failure`, unless they wait. The
  // promise may be dropped, and resolves when its files are removed. Its console's log stays only if it has a
  // record.
  kj::Promise<void> terminate(const VmId& vm, Followers followers,
                              const std::optional<Failure>& failure = {});

  // Ends the VMMs, and removes the logs, that no VM's record accounts for.
  kj::Promise<void> sweep();

  // Bytes go around the actors, through the next three. Unless the VM is awake, ask its actor to resume it
  // first.
  [[nodiscard]] bool is_awake(const VmId& vm);
  AgentLink& agent(const VmId& vm);
  kj::Promise<void> write_console(const VmId& vm, Bytes data);

  // The link whose calls reach the VM's guest, now or when it next runs.
  AgentLink& lasting_agent(const VmId& vm);

  std::map<VmId, kj::Own<VmmLink>>& running() { return links_; }

  // The links of suspended VMs whose commands had clients.
  std::map<VmId, kj::Own<AgentLink>>& awaited() { return awaited_; }

  // A VM's wait for idleness, which also ends with its VMM.
  kj::Canceler& idle_wait(const VmId& vm) { return idle_waits_[vm]; }
  void end_idle_wait(const VmId& vm) { idle_waits_.erase(vm); }

  [[nodiscard]] const RunDirectory& run_directory() const { return run_; }
  DiskLimiter& disk_limiter() { return disk_limiter_; }
  GuestCallers& callers() { return callers_; }

 private:
  // While the executor makes or removes a VM's socket, that says nothing about its VMM.
  auto changing_files_of(const VmId& vm) {
    return kj::defer([this, entry = changing_.insert(vm)] { changing_.erase(entry); });
  }

  kj::AsyncIoContext& io_;
  Services& services_;
  storage::Catalog& catalog_;
  RunDirectory run_;
  std::map<VmId, kj::Own<VmmLink>> links_;
  std::map<VmId, kj::Own<AgentLink>> awaited_;
  std::map<VmId, kj::Canceler> idle_waits_;
  DiskLimiter disk_limiter_;
  std::multiset<VmId> changing_;
  GuestCallers callers_;
  kj::TaskSet tasks_{ignore_failures()};
};

// Hands a layer's file to a VMM or a keeper.
void offer_layer(control::Layer::Builder layer, const FileId& id, File file);

}  // namespace ramet
