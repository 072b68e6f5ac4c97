#pragma once

#include <functional>
#include <optional>

#include "ramet/actors/settings.h"
#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/connection.h"
#include "ramet/schema/control.capnp.h"
#include "ramet/schema/error.h"

namespace ramet {

// The node's way to one guest's agent. It connects on first use, and again whenever the connection breaks.
class AgentLink : public kj::Refcounted {
 public:
  using Agent = agent::Agent::Client;

  AgentLink(kj::AsyncIoContext& io, control::Vmm::Client vmm, const Deadlines& deadlines);

  // Resolves when the guest has its clock, fresh entropy and, with a `new_name`, an identity of its own.
  kj::Promise<void> take_over(std::string new_name, std::chrono::milliseconds patience);

  // Makes a call, and repeats it on a new connection if that one breaks. The caller keeps this link alive.
  template <typename Send>
  auto call(Send send)
      -> kj::Promise<decltype(send(std::declval<Agent&>()).wait(std::declval<kj::WaitScope&>()))>;

  // Like call(), but gives `unavailable` if the connection breaks.
  kj::Promise<void> call_once(std::function<kj::Promise<void>(Agent&)> send);

  // For a call whose answer nobody waits for.
  void tell(std::function<kj::Promise<void>(Agent&)> send);

  // The VM is gone: every call, now and later, fails for this reason.
  void close(const Failure& reason);

  [[nodiscard]] kj::Timer& timer() const { return io_.provider->getTimer(); }
  [[nodiscard]] const Deadlines& deadlines() const { return deadlines_; }

 private:
  kj::Promise<Agent> connected();
  kj::Promise<void> dial(kj::Duration pause);
  void watch_connection();
  kj::Promise<void> greet();
  kj::Promise<void> set_clock(unsigned attempts_left);

  // Resolves when a call that failed on this connection may be repeated, or else rethrows the failure.
  kj::Promise<void> recover(const kj::Exception& failure, uint64_t generation);

  kj::AsyncIoContext& io_;
  control::Vmm::Client vmm_;
  Deadlines deadlines_;
  std::chrono::milliseconds patience_;
  std::optional<std::string> pending_take_over_ = "";
  std::optional<Failure> closed_;

  kj::Own<Connection> connection_;
  Agent agent_ = nullptr;
  uint64_t generation_ = 0;  // Counts the attempts to get connected.
  bool usable_ = false;      // The latest one is under way, or has succeeded and not broken since.
  kj::Canceler dialing_;
  kj::ForkedPromise<void> ready_ = nullptr;
  kj::Promise<void> watching_ = nullptr;
  kj::TaskSet told_;
};

template <typename Send>
auto AgentLink::call(Send send)
    -> kj::Promise<decltype(send(std::declval<Agent&>()).wait(std::declval<kj::WaitScope&>()))> {
  using Result = decltype(call(send));
  auto ready = connected();
  return ready.then([this, send, generation = generation_](Agent agent) mutable {
    Result result = send(agent);
    return result.catch_([this, send, generation](kj::Exception&& failure) {
      return recover(failure, generation).then([this, send] { return call(send); });
    });
  });
}

}  // namespace ramet
