#include "ramet/cluster/routing/relays.h"

#include "ramet/actors/vm/vm_records.h"
#include "ramet/api/rpc/waking.h"
#include "ramet/cluster/cluster.h"
#include "ramet/cluster/routing/forwarding.h"

namespace ramet {
namespace {

using Agent = agent::Agent::Client;
using Visit = peer::Peer::Visit;

constexpr auto kRedialPause = 100 * kj::MILLISECONDS;

}  // namespace

class Relays::Dialler {
 public:
  Dialler(Cluster& cluster, std::shared_ptr<Locator::LastSeen> vm, CommandId command)
      : cluster_(cluster), vm_(std::move(vm)), command_(std::move(command)) {}

  // Once the command may have begun, the VM's node may be away for a while.
  Async<void> dial(std::shared_ptr<Agent> agent) {
    const kj::TimePoint deadline = cluster_.timer.now() + to_kj(cluster_.deadlines.answer);
    const Locator::Attempt attempt = [this, agent](const std::string& node) { return visit(node, agent); };
    while (!failure_) {
      const std::optional<Failure> failure = co_await failure_in(cluster_.locator.at_owner(vm_, attempt));
      if (!failure) {
        visit_ = Visit::AGAIN;
        co_return;
      }
      if (visit_ == Visit::FIRST || failure->code != ErrorCode::UNAVAILABLE ||
          cluster_.timer.now() > deadline) {
        failure_ = failure;
      } else {
        co_await cluster_.timer.afterDelay(kRedialPause);
      }
    }
    fail(failure_->code, failure_->message);
  }

 private:
  kj::Promise<void> visit(const std::string& node, const std::shared_ptr<Agent>& agent) {
    auto request = cluster_.members.peer(node).relayRequest();
    request.setVm(vm_->id);
    request.setCommand(command_.str());
    request.setFollower(follower_);
    request.setVisit(visit_);
    return request.send().then([agent](auto response) { *agent = response.getAgent(); });
  }

  Cluster& cluster_;
  std::shared_ptr<Locator::LastSeen> vm_;
  CommandId command_;
  std::string follower_ = random_hex(8);
  Visit visit_ = Visit::FIRST;
  std::optional<Failure> failure_;
};

// A command that has a follower, or awaits one. At its end the command is detached, unless it has had its
// farewell.
struct Relays::Follow {
  Follow(Relays& owner, Key followed, AgentLink& agent)
      : relays(owner), key(std::move(followed)), link(kj::addRef(agent)) {
    link->follow(key.second);
    use = link->use();
  }
  Follow(const Follow&) = delete;
  ~Follow() { end(&Agent::detachRequest); }

  template <typename Method>
  void end(Method farewell) {
    if (use.get() == nullptr) {
      return;
    }
    use = nullptr;
    if (const auto found = relays.follows_.find(key);
        found != relays.follows_.end() && (found->second.expired() || found->second.lock().get() == this)) {
      relays.follows_.erase(found);
    }
    link->unfollow(key.second, [farewell, id = key.second](Agent& agent) {
      auto request = (agent.*farewell)(nullptr);
      request.setId(id.str());
      return done(request.send());
    });
  }

  Relays& relays;
  Key key;
  kj::Own<AgentLink> link;
  kj::Own<AgentLink::Use> use;
  std::string follower;
  size_t agents = 0;
  uint64_t timeout_millis = 0;
  Condition changed;
};

class Relays::Relay final : public agent::Agent::Server {
 public:
  explicit Relay(std::shared_ptr<Follow> follow) : follow_(std::move(follow)), link_(*follow_->link) {
    ++follow_->agents;
    follow_->changed.notify();
  }

  ~Relay() {
    if (--follow_->agents == 0 && follow_->use.get() != nullptr) {
      follow_->relays.await_follower(follow_);
    }
  }

 private:
  kj::Promise<void> hello(HelloContext context) override {
    allow_cancellation(context);
    return link_.call([this, context](Agent& /*agent*/) mutable {
      context.getResults().setInstance(link_.instance());
      return kj::Promise<void>(kj::READY_NOW);
    });
  }

  kj::Promise<void> start(StartContext context) override {
    follow_->timeout_millis = context.getParams().getCommand().getTimeoutMillis();
    return promptly(pass(context, &Agent::startRequest));
  }

  kj::Promise<void> wait(WaitContext context) override {
    const uint64_t millis = follow_->timeout_millis;
    auto ended = pass(context, &Agent::waitRequest);
    if (millis == 0 || millis > agent::MAX_TIMEOUT_MILLIS) {
      return ended;
    }
    return link_.within(std::chrono::milliseconds(millis) + link_.deadlines().answer,
                        "the guest hangs: it did not end a command with a timeout", kj::mv(ended));
  }

  kj::Promise<void> read(ReadContext context) override { return pass(context, &Agent::readRequest); }
  kj::Promise<void> write(WriteContext context) override { return pass(context, &Agent::writeRequest); }
  kj::Promise<void> closeInput(CloseInputContext context) override {
    return pass(context, &Agent::closeInputRequest);
  }
  kj::Promise<void> signal(SignalContext context) override { return pass(context, &Agent::signalRequest); }
  kj::Promise<void> resize(ResizeContext context) override { return pass(context, &Agent::resizeRequest); }
  kj::Promise<void> list(ListContext context) override {
    return promptly(pass(context, &Agent::listRequest));
  }
  kj::Promise<void> attach(AttachContext context) override {
    return promptly(pass(context, &Agent::attachRequest));
  }

  kj::Promise<void> forget(ForgetContext /*context*/) override { return bid_farewell(&Agent::forgetRequest); }
  kj::Promise<void> detach(DetachContext /*context*/) override { return bid_farewell(&Agent::detachRequest); }

  template <typename Method>
  kj::Promise<void> bid_farewell(Method method) {
    // During a hand-over it is said at the next node.
    Cluster& cluster = follow_->relays.cluster_;
    const VmId& vm = follow_->key.first;
    if (cluster.catalog.is_in_handover(vm.str()) || !cluster.catalog.find_vm(vm)) {
      storage::fail_as_moving(vm.str());
    }
    follow_->end(method);
    return kj::READY_NOW;
  }

  // Only the follower knows what may be repeated.
  template <typename Context, typename Method>
  kj::Promise<void> pass(Context context, Method method) {
    allow_cancellation(context);
    return link_.call_once(
        [context, method](Agent& agent) mutable { return forward(context, agent, method); });
  }

  kj::Promise<void> promptly(kj::Promise<void> call) {
    return link_.within(link_.deadlines().boot + link_.deadlines().answer, "the guest's agent did not answer",
                        kj::mv(call));
  }

  std::shared_ptr<Follow> follow_;
  AgentLink& link_;
};

Relays::Relays(Cluster& cluster) : cluster_(cluster) {}
Relays::~Relays() = default;

kj::Own<AgentLink> Relays::link_to(const std::shared_ptr<Locator::LastSeen>& vm, const CommandId& command) {
  if (links_.size() >= next_sweep_) {
    links_.remove_if([](kj::Own<AgentLink>& link) { return !link->isShared() && !link->has_farewells(); });
    next_sweep_ = 2 * links_.size();
  }
  auto link = kj::refcounted<AgentLink>(cluster_.runtime.hypervisor().io(), cluster_.deadlines, true);
  link->relay_through([dialler = std::make_shared<Dialler>(cluster_, vm, command)] {
    const auto agent = std::make_shared<Agent>(nullptr);
    return dialler->dial(agent).then([agent] { return *agent; });
  });
  links_.push_back(kj::addRef(*link));
  return link;
}

void Relays::close() {
  for (kj::Own<AgentLink>& link : std::exchange(links_, {})) {
    link->close({ErrorCode::INTERNAL, "the node is stopping"});
  }
}

kj::Promise<void> Relays::serve(peer::Peer::RelayParams::Reader params,
                                const std::function<void(Agent)>& answer) {
  const Key key{VmId(params.getVm()), CommandId(params.getCommand())};
  const auto admit = [this, key, answer, follower = std::string(params.getFollower())] {
    answer(kj::heap<Relay>(follow(key, follower)));
    return kj::Promise<void>(kj::READY_NOW);
  };
  if (params.getVisit() == Visit::FIRST) {
    return when_awake(cluster_.runtime, key.first, admit);
  }
  cluster_.catalog.require_no_handover(key.first.str());
  if (const auto record = cluster_.catalog.vm(key.first);
      !storage::has_vmm(*record) && record->getState() != api::VmState::SUSPENDED) {
    fail_for_state(*record);
  }
  return admit();
}

std::shared_ptr<Relays::Follow> Relays::follow(const Key& key, const std::string& follower) {
  AgentLink& link = cluster_.runtime.hypervisor().lasting_agent(key.first);
  std::shared_ptr<Follow> known = follows_.contains(key) ? follows_.at(key).lock() : nullptr;
  // If another follower has it, the link refuses.
  if (!known || known->link.get() != &link || (known->agents > 0 && known->follower != follower)) {
    known = std::make_shared<Follow>(*this, key, link);
    follows_[key] = known;
  }
  known->follower = follower;
  return known;
}

void Relays::await_follower(const std::shared_ptr<Follow>& follow) {
  auto patience = cluster_.timer.afterDelay(to_kj(2 * cluster_.deadlines.answer));
  cluster_.run(patience.exclusiveJoin(follow->changed.wait()).attach(kj::cp(follow)));
}

std::vector<CommandId> Relays::followed(const VmId& vm) const {
  std::vector<CommandId> commands;
  for (const auto& entry : follows_) {
    if (entry.first.first == vm) {
      commands.push_back(entry.first.second);
    }
  }
  return commands;
}

void Relays::expect(const VmId& vm, capnp::List<capnp::Text>::Reader commands) {
  for (const auto command : commands) {
    await_follower(follow({vm, CommandId(command)}, ""));
  }
}

}  // namespace ramet
