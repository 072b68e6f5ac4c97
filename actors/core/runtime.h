#pragma once

#include <future>
#include <list>

#include "ramet/actors/host/hypervisor.h"
#include "ramet/actors/host/merger.h"
#include "ramet/schema/rpc/fair_limit.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet {

// A whole node: its catalog, its I/O thread, and its actors. Destroying it ends them, and leaves the VMs
// running.
class Runtime {
 public:
  template <typename Struct>
  using Answer = kj::Promise<Message<Struct>>;

  // Returns when the node has taken charge of the VMs that the last one left.
  Runtime(caf::actor_system& system, NodeSettings settings, std::shared_ptr<spdlog::logger> log);
  ~Runtime();

  IoThread& io_thread() { return io_thread_; }
  caf::actor_system& actor_system();
  Services& services() { return services_; }

  // On the I/O thread only.
  Hypervisor& hypervisor() { return *hypervisor_; }

  // A request to the node's actor, as node_actor.h pairs them, from any thread that has an event loop.
  // Dropping the promise doesn't cancel it.
  template <typename Reply, typename Request>
  Answer<Reply> ask(const Message<Request>& request);

  // The same for a thread that may block.
  template <typename Reply, typename Request>
  Message<Reply> call(const Message<Request>& request);

  // These are for the I/O thread. The work gets a thread of its own, and goes on if the promise is
  // dropped. It counts toward a tenant's share of such threads, or with an empty name toward the node's own.
  kj::Promise<void> in_background(const std::string& tenant,
                                  std::function<void(const std::stop_token&)> work);
  kj::Promise<void> when_new_events() { return new_events_->wait(); }
  kj::Promise<void> when_new_notices() { return new_notices_->wait(); }

  // Changes a VM's record as `ask` would, and then resolves every when_vm_updated().
  Answer<api::VmInfo> update_vm(const Message<msg::Update>& request);
  kj::Promise<void> when_vm_updated() { return vm_updated_->wait(); }

  // For work that waits for the disk. It runs on another thread, in turn, even if the promise is dropped.
  // Commits are in the first queue.
  enum class Queue { kShort, kLong, kMetrics };
  kj::Promise<void> in_turn(Queue queue, std::function<void()> work);
  kj::Promise<void> commit(std::function<void(storage::Transaction&)> changes,
                           storage::Durability durability = storage::Durability::kSynced);

  // From any thread. Has the last copy of something whose end may wait for the disk dropped in the long
  // queue.
  void let_go(std::shared_ptr<void> thing);

  // On the I/O thread, where the listener is called too.
  void on_deleted_token(std::function<void(const TokenId&)> listener) {
    on_deleted_token_ = std::move(listener);
  }

 private:
  struct Actors;

  void stop();

  Services services_;
  IoThread io_thread_;
  std::optional<Hypervisor> hypervisor_;
  std::optional<Condition> new_events_;
  std::optional<Condition> new_notices_;
  std::optional<Condition> vm_updated_;
  std::unique_ptr<Actors> actors_;
  std::optional<Merger> merger_;
  std::list<std::future<void>> background_;
  FairLimit background_slots_;
  std::function<void(const TokenId&)> on_deleted_token_;
  std::array<IoThread, 3> clerks_;  // One for each queue.
};

}  // namespace ramet
