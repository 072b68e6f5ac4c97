// A node's engine: its catalog, its I/O thread and its actors. Destroying it ends them, and leaves the VMs
// running.
#pragma once

#include "ramet/actors/core/envelope.h"
#include "ramet/actors/host/host.h"
#include "ramet/actors/host/merger.h"
#include "ramet/schema/rpc/fair_limit.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet {

class Runtime {
 public:
  // Returns when the node has taken charge of the VMs that the last one left.
  Runtime(caf::actor_system& system, NodeSettings settings, std::shared_ptr<spdlog::logger> log);
  ~Runtime();

  IoThread& io_thread() { return io_thread_; }
  caf::actor_system& actor_system();
  Services& services() { return services_; }
  Executor& executor() { return services_.executor; }

  // These five are for the I/O thread, where the listener is called too.
  Host& host() { return *host_; }
  kj::Timer& timer() { return host_->io.provider->getTimer(); }
  kj::Promise<void> when_new_events() { return new_events_->wait(); }
  kj::Promise<void> when_new_notices() { return new_notices_->wait(); }
  void on_deleted_token(std::function<void(const TokenId&)> listener) {
    on_deleted_token_ = std::move(listener);
  }

  // A request to one of the node's actors, from any thread. Each actor's header pairs requests with replies.
  void send(const Envelope& request, const Finish<Envelope>& finish);

  // The same for another node's request, which the metrics count.
  void receive(const Envelope& request, const Finish<Envelope>& finish);

  // The same for a thread that has an event loop. Dropping the promise doesn't cancel the request, and `kept`
  // is held until its answer.
  kj::Promise<Envelope> send(const Envelope& request, std::shared_ptr<void> kept = nullptr);

  template <typename Reply = Done, typename Request>
  kj::Promise<Message<Reply>> ask_node(const Message<Request>& request,
                                       std::shared_ptr<void> kept = nullptr) {
    return send(envelope("", request), std::move(kept)).then([](const Envelope& reply) {
      return content_of<Reply>(reply);
    });
  }

  template <typename Reply = Done, typename Request>
  kj::Promise<Message<Reply>> ask_vm(const VmId& vm, const Message<Request>& request,
                                     std::shared_ptr<void> kept = nullptr) {
    return send(envelope(vm.str(), request), std::move(kept)).then([](const Envelope& reply) {
      return content_of<Reply>(reply);
    });
  }

  // The same for a thread that may block.
  Envelope call(const Envelope& request);

  // For work that may take as long as a client likes. It counts toward a tenant's share of the executor, or
  // with an empty name toward the node's own. It is to end at services().stopping.
  template <typename Work>
  auto in_background(const std::string& tenant, Work work) {
    return executor().run(Queue::kParallel,
                          [work = std::move(work), slot = take_slot(tenant)] { return work(); });
  }

  // For a thread that has an event loop, and so must not wait for the disk.
  kj::Promise<void> commit(std::function<void(storage::Transaction&)> changes,
                           storage::Durability durability = storage::Durability::kSynced);

 private:
  struct Actors;

  FairLimit::Slot take_slot(const std::string& tenant);
  void stop();

  Services services_;
  IoThread io_thread_;
  std::optional<Host> host_;
  std::optional<Condition> new_events_;
  std::optional<Condition> new_notices_;
  std::unique_ptr<Actors> actors_;
  std::optional<Merger> merger_;
  FairLimit background_slots_;
  std::function<void(const TokenId&)> on_deleted_token_;
};

}  // namespace ramet
