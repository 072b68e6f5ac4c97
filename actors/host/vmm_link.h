// The node's connection to one VMM. It closes when the VMM ends.
#pragma once

#include "ramet/actors/core/io_thread.h"
#include "ramet/actors/guest/agent_link.h"
#include "ramet/actors/host/run_directory.h"

namespace ramet {

class VmmLink : public kj::Refcounted {
 public:
  VmmLink(kj::AsyncIoContext& io, const RunDirectory& run, VmId vm, File socket, kj::Own<AgentLink> agent);
  ~VmmLink() noexcept(false) override;

  control::Vmm::Client& vmm() { return vmm_; }
  [[nodiscard]] pid_t pid() const { return pid_; }  // After hello().
  AgentLink& agent() { return *agent_; }

  // Resolves once the guest runs.
  kj::Promise<Message<msg::Launched>> hello();

  kj::Promise<Message<msg::Exited>> when_exited() { return exited_.addBranch(); }

  // Gives a call to the VMM its deadline. If the VMM ends meanwhile, the call fails with its last words.
  template <typename Value>
  kj::Promise<Value> guard(kj::Promise<Value>&& call, std::chrono::milliseconds limit, std::string what);

  // The same, for a call whose answer says nothing.
  template <typename Request>
  kj::Promise<void> call(Request request) {
    return guard(done(request.send()), agent_->deadlines().answer, "the VMM did not answer");
  }

  // Fails with `incompatible` for the VMM of a release that can't.
  kj::Promise<void> grow_disk(uint64_t bytes);

  kj::Promise<Message<api::Work>> measure();

  // Has the guest stand still, or run on.
  kj::Promise<void> hold(bool still);
  [[nodiscard]] bool is_held() const { return held_; }

  // Until the promise is dropped, the guest runs for one part of this many.
  kj::Promise<void> slow_down(unsigned factor);

  // Has the guest shut down, and cuts its power after the grace.
  kj::Promise<Message<msg::Exited>> shut_down(std::chrono::milliseconds grace);

  // Kills the VMM, and doesn't wait for its end. Keep the link until the promise resolves. The agent's link
  // is left as it is.
  kj::Promise<void> terminate();

 private:
  kj::Promise<void> send_hold(bool still);
  kj::Promise<void> alternate(unsigned factor);
  [[nodiscard]] Failure describe(const Message<msg::Exited>& exited) const;

  kj::Timer& timer_;
  VmId vm_;
  kj::Own<Connection> connection_;
  control::Vmm::Client vmm_;
  kj::Own<AgentLink> agent_;
  pid_t pid_ = 0;
  File pidfd_;
  bool held_ = false;
  bool power_was_cut_ = false;
  bool terminating_ = false;
  kj::Own<kj::PromiseFulfiller<Message<msg::Exited>>> terminated_;
  kj::ForkedPromise<Message<msg::Exited>> exited_ = nullptr;
};

template <typename Value>
kj::Promise<Value> VmmLink::guard(kj::Promise<Value>&& call, std::chrono::milliseconds limit,
                                  std::string what) {
  auto explained = call.catch_([](kj::Exception&& failure) -> kj::Promise<Value> {
    // A lost connection is about to be explained by the VMM's exit.
    if (is_disconnect(failure)) {
      return kj::NEVER_DONE;
    }
    return kj::mv(failure);
  });
  auto exited = when_exited().then([this](const Message<msg::Exited>& exit) -> kj::Promise<Value> {
    return to_exception(describe(exit));
  });
  return within(timer_, limit, std::move(what), explained.exclusiveJoin(kj::mv(exited)))
      .attach(kj::addRef(*this));
}

}  // namespace ramet
