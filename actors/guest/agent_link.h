// The node's way to one guest's agent. It connects on first use, and again whenever the connection breaks. If
// clients follow commands through it, it outlasts a suspension, and their calls wait for the next VMM.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "ramet/actors/core/io_thread.h"
#include "ramet/actors/core/settings.h"
#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/control.capnp.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/condition.h"

namespace ramet {

class AgentLink : public kj::Refcounted {
 public:
  using Agent = agent::Agent::Client;

  // A guest without an agent has a link too, which only keeps track of its use.
  AgentLink(kj::AsyncIoContext& io, const Deadlines& deadlines, bool has_agent);

  void bind(control::Vmm::Client vmm);

  // In place of bind(), for a link that reaches the agent through the VM's node. That node has the deadlines,
  // and has distrusted the guest already. The relay is called for each connection.
  void relay_through(std::function<kj::Promise<Agent>()> relay) { relay_ = std::move(relay); }

  // Resolves when the guest has its clock, fresh entropy and, with a `new_name`, an identity of its own. The
  // calls of a link that was parked go on waiting until unpark(), since this VMM may yet be given up.
  // After a boot, `own_name` is the VM's.
  kj::Promise<void> take_over(std::string new_name, std::chrono::milliseconds patience,
                              std::string own_name = "");

  // While it is parked, the link has no connection, and calls wait.
  void park();
  void unpark();

  // The VM is gone: every call, now and later, fails for this reason.
  void close(const Failure& reason);

  // Makes a call, and repeats it on a new connection if that one breaks. The caller keeps this link alive.
  template <typename Send>
  auto call(Send send)
      -> kj::Promise<decltype(send(std::declval<Agent&>()).wait(std::declval<kj::WaitScope&>()))>;

  // Like call(), but gives `unavailable` if the connection breaks.
  kj::Promise<void> call_once(std::function<kj::Promise<void>(Agent&)> send);

  // A deadline that doesn't run while the link is parked.
  template <typename Value>
  kj::Promise<Value> within(std::chrono::milliseconds limit, std::string what, kj::Promise<Value>&& promise);

  // From one to the other, a client follows this command. A parked link makes no `farewell` call: the next
  // take-over detaches the command.
  void follow(const CommandId& id);
  void unfollow(const CommandId& id, std::function<kj::Promise<void>(Agent&)> farewell);

  // The VM is not idle for as long as one of these exists.
  class Use;
  kj::Own<Use> use();

  // Joins a socket to the agent's port for streams.
  kj::Promise<kj::Own<kj::AsyncIoStream>> dial_stream();

  // Waits for a program in the guest to call the node. Waiting is no use of the VM.
  kj::Promise<kj::Own<kj::AsyncIoStream>> accept_caller();

  // Resolves when a new connection stands, and makes none.
  kj::Promise<void> when_reconnected();

  void touch() { last_used_ = timer().now(); }
  [[nodiscard]] kj::TimePoint last_used() const { return last_used_; }
  [[nodiscard]] bool is_followed() const { return !followed_.empty(); }
  [[nodiscard]] bool has_farewells() { return !told_.isEmpty(); }
  [[nodiscard]] bool is_in_use() const { return uses_ > 0; }
  [[nodiscard]] kj::Duration idle_time() const {
    return is_in_use() ? 0 * kj::SECONDS : timer().now() - last_used_;
  }

  [[nodiscard]] bool is_connected() const { return phase_ == Phase::kConnected; }
  [[nodiscard]] bool is_parked() const { return phase_ == Phase::kParked; }
  [[nodiscard]] bool has_agent() const { return has_agent_; }

  [[nodiscard]] uint32_t version() const { return version_; }  // Once it has answered.

  // Fails with `incompatible` if the agent, which may be a stored VM's, is too old for `what`.
  kj::Promise<void> require_version(uint32_t version, const char* what);
  [[nodiscard]] uint64_t instance() const { return instance_; }
  [[nodiscard]] kj::Timer& timer() const { return io_.provider->getTimer(); }
  [[nodiscard]] const Deadlines& deadlines() const { return deadlines_; }

 private:
  enum class Phase { kApart, kDialing, kConnected, kParked, kClosed };

  // Resolves when it is worth looking at the phase again.
  kj::Promise<void> connect(std::chrono::milliseconds patience);
  kj::Promise<void> dial(kj::Duration pause);
  kj::Promise<void> dial_relay();
  std::pair<kj::Own<kj::AsyncIoStream>, kj::Promise<void>> join_socket(uint32_t port);
  kj::Promise<void> greet();
  void watch_connection();
  void note_break(uint64_t generation);
  void hang_up(Phase next);
  kj::Promise<void> after_running_for(kj::Duration time);

  // Resolves when a call that failed on this connection may be repeated, or else rethrows the failure.
  kj::Promise<void> recover(const kj::Exception& failure, uint64_t generation);

  kj::AsyncIoContext& io_;
  Deadlines deadlines_;
  bool has_agent_;
  control::Vmm::Client vmm_ = nullptr;
  std::function<kj::Promise<Agent>()> relay_;
  std::optional<std::string> pending_take_over_ = "";
  std::string own_name_;
  std::set<CommandId> followed_;
  size_t uses_ = 0;
  size_t streams_ = 0;
  kj::TimePoint last_used_ = kj::origin<kj::TimePoint>();

  Phase phase_ = Phase::kApart;
  bool holds_calls_ = false;
  Failure closed_for_;
  uint64_t generation_ = 0;  // Counts the attempts to get connected, and the hang-ups.
  uint64_t instance_ = 0;
  uint32_t version_ = 0;
  kj::Own<Connection> connection_;
  Agent agent_ = nullptr;
  Condition changed_;
  kj::Canceler dialing_;
  kj::ForkedPromise<void> ready_ = nullptr;
  kj::Promise<void> watching_ = nullptr;
  kj::Promise<void> keeping_clock_ = nullptr;
  kj::TaskSet told_;
};

class AgentLink::Use {
 public:
  explicit Use(AgentLink& link) : link_(kj::addRef(link)) { ++link_->uses_; }
  Use(const Use&) = delete;

  ~Use() {
    --link_->uses_;
    link_->touch();
  }

 private:
  kj::Own<AgentLink> link_;
};

// The guest chose this text and this code. It may tell of its commands and files, and must not pose as the
// node.
kj::Exception distrust(const kj::Exception& exception);

template <typename Send>
auto AgentLink::call(Send send)
    -> kj::Promise<decltype(send(std::declval<Agent&>()).wait(std::declval<kj::WaitScope&>()))> {
  using Result = decltype(call(send));
  if (holds_calls_) {
    return changed_.wait().then([this, send] { return call(send); });
  }
  if (phase_ != Phase::kConnected) {
    return connect(deadlines_.boot).then([this, send] { return call(send); });
  }
  Result result = send(agent_);
  return result.catch_([this, send, generation = generation_](kj::Exception&& failure) {
    return recover(failure, generation).then([this, send] { return call(send); });
  });
}

template <typename Value>
kj::Promise<Value> AgentLink::within(std::chrono::milliseconds limit, std::string what,
                                     kj::Promise<Value>&& promise) {
  if (relay_) {
    return kj::mv(promise);
  }
  return promise.exclusiveJoin(after_running_for(to_kj(limit)).then([limit, what = std::move(what)] {
    return kj::Promise<Value>(deadline_error(limit, what));
  }));
}

}  // namespace ramet
