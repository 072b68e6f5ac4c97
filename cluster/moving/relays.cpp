#include "ramet/cluster/moving/relays.h"

#include "ramet/actors/vm/vm_records.h"
#include "ramet/api/rpc/waking.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {
namespace {

using Agent = agent::Agent::Client;
using Visit = peer::Peer::Visit;

}  // namespace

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

class Relays::Relay final : public CancellableServer<agent::Agent> {
 public:
  explicit Relay(std::shared_ptr<Follow> follow) : follow_(std::move(follow)), link_(*follow_->link) {
    ++follow_->agents;
    follow_->changed.notify();
  }

  ~Relay() override {
    if (--follow_->agents == 0 && follow_->use.get() != nullptr) {
      follow_->relays.await_follower(follow_);
    }
  }

 private:
  kj::Promise<void> hello(HelloContext context) override {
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
    const storage::Catalog& catalog = follow_->relays.backend_.catalog;
    const VmId& vm = follow_->key.first;
    if (catalog.is_in_handover(vm.str()) || !catalog.find_vm(vm)) {
      storage::fail_as_moving(vm.str());
    }
    follow_->end(method);
    return kj::READY_NOW;
  }

  // Only the follower knows what may be repeated.
  template <typename Context, typename Method>
  kj::Promise<void> pass(Context context, Method method) {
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

kj::Promise<void> Relays::serve(peer::Peer::RelayParams::Reader params,
                                const std::function<void(Agent)>& answer) {
  const Key key{VmId(params.getVm()), CommandId(params.getCommand())};
  const auto admit = [this, key, answer, follower = std::string(params.getFollower())] {
    answer(kj::heap<Relay>(follow(key, follower)));
    return kj::Promise<void>(kj::READY_NOW);
  };
  if (params.getVisit() == Visit::FIRST) {
    return when_awake(backend_.runtime, key.first, admit);
  }
  backend_.catalog.require_no_handover(key.first.str());
  if (const auto record = backend_.catalog.vm(key.first);
      !storage::has_vmm(*record) && record->getState() != api::VmState::SUSPENDED) {
    fail_for_state(*record);
  }
  return admit();
}

std::shared_ptr<Relays::Follow> Relays::follow(const Key& key, const std::string& follower) {
  AgentLink& link = backend_.runtime.host().vmms.lasting_agent(key.first);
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
  auto patience = backend_.timer.afterDelay(to_kj(2 * backend_.deadlines.answer));
  tasks_.add(patience.exclusiveJoin(follow->changed.wait()).attach(kj::cp(follow)));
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
