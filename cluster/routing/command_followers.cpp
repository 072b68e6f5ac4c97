#include "ramet/cluster/routing/command_followers.h"

namespace ramet {
namespace {

using Agent = agent::Agent::Client;
using Visit = peer::Peer::Visit;

constexpr auto kRedialPause = 100 * kj::MILLISECONDS;

}  // namespace

class CommandFollowers::Dialler {
 public:
  Dialler(CommandFollowers& owner, std::shared_ptr<Locator::LastSeen> vm, CommandId command)
      : owner_(owner), vm_(std::move(vm)), command_(std::move(command)) {}

  // Once the command may have begun, the VM's node may be away for a while.
  Async<void> dial(std::shared_ptr<Agent> agent) {
    const kj::TimePoint deadline = owner_.backend_.timer.now() + to_kj(owner_.backend_.deadlines.answer);
    const Locator::Attempt attempt = [this, agent](const std::string& node) { return visit(node, agent); };
    while (!failure_) {
      const std::optional<Failure> failure = co_await failure_in(owner_.locator_.at_owner(vm_, attempt));
      if (!failure) {
        visit_ = Visit::AGAIN;
        co_return;
      }
      if (visit_ == Visit::FIRST || failure->code != ErrorCode::UNAVAILABLE ||
          owner_.backend_.timer.now() > deadline) {
        failure_ = failure;
      } else {
        co_await owner_.backend_.timer.afterDelay(kRedialPause);
      }
    }
    fail(failure_->code, failure_->message);
  }

 private:
  kj::Promise<void> visit(const std::string& node, const std::shared_ptr<Agent>& agent) {
    auto request = owner_.members_.peer(node).relayRequest();
    request.setVm(vm_->id);
    request.setCommand(command_.str());
    request.setFollower(follower_);
    request.setVisit(visit_);
    return request.send().then([agent](auto response) { *agent = response.getAgent(); });
  }

  CommandFollowers& owner_;
  std::shared_ptr<Locator::LastSeen> vm_;
  CommandId command_;
  std::string follower_ = random_hex(8);
  Visit visit_ = Visit::FIRST;
  std::optional<Failure> failure_;
};

kj::Own<AgentLink> CommandFollowers::link_to(const std::shared_ptr<Locator::LastSeen>& vm,
                                             const CommandId& command) {
  if (links_.size() >= next_sweep_) {
    links_.remove_if([](kj::Own<AgentLink>& link) { return !link->isShared() && !link->has_farewells(); });
    next_sweep_ = 2 * links_.size();
  }
  auto link = kj::refcounted<AgentLink>(backend_.runtime.host().io, backend_.deadlines, true);
  link->relay_through([dialler = std::make_shared<Dialler>(*this, vm, command)] {
    const auto agent = std::make_shared<Agent>(nullptr);
    return dialler->dial(agent).then([agent] { return *agent; });
  });
  links_.push_back(kj::addRef(*link));
  return link;
}

void CommandFollowers::close() {
  for (kj::Own<AgentLink>& link : std::exchange(links_, {})) {
    link->close({ErrorCode::INTERNAL, "the node is stopping"});
  }
}

}  // namespace ramet
