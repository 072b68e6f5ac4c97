#include "ramet/actors/guest/agent_link.h"

#include <array>

#include "ramet/actors/guest/guest_clock.h"
#include "ramet/schema/rpc/gathering_stream.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

constexpr Connection::Limits kGuestLimits{kMiB, 0};  // An agent makes no calls.
constexpr auto kFirstPause = 2 * kj::MILLISECONDS;
constexpr auto kLongestPause = 250 * kj::MILLISECONDS;

// Leaves some of vsock's connections for the agent's own.
constexpr size_t kMaxStreams = 1000;

constexpr uint32_t kFirstVersionWithCallers = 2;

}  // namespace

kj::Exception distrust(const kj::Exception& exception) {
  const Failure failure = to_failure(exception);
  switch (failure.code) {
    case ErrorCode::INVALID_ARGUMENT:
    case ErrorCode::PERMISSION_DENIED:
    case ErrorCode::NO_CAPACITY:
    case ErrorCode::PROGRAM_NOT_FOUND:
    case ErrorCode::DIRECTORY_NOT_FOUND:
    case ErrorCode::USER_NOT_FOUND:
    case ErrorCode::FILE_NOT_FOUND:
    case ErrorCode::ALREADY_EXISTS:
      return to_exception({failure.code, printable(failure.message)});
    case ErrorCode::NOT_FOUND:
      return to_exception(
          {ErrorCode::GUEST_FAILED, "the command was lost: the guest or its agent has restarted"});
    default:
      return to_exception(
          {ErrorCode::GUEST_FAILED, "the guest's agent failed: " + printable(failure.message)});
  }
}

AgentLink::AgentLink(kj::AsyncIoContext& io, const Deadlines& deadlines, bool has_agent)
    : io_(io), deadlines_(deadlines), has_agent_(has_agent), told_(ignore_failures()) {}

void AgentLink::bind(control::Vmm::Client vmm) {
  vmm_ = kj::mv(vmm);
  touch();
}

kj::Promise<void> AgentLink::take_over(std::string new_name, std::chrono::milliseconds patience,
                                       std::string own_name) {
  own_name_ = std::move(own_name);
  const bool was_parked = is_parked();
  unpark();
  holds_calls_ = was_parked;
  pending_take_over_ = std::move(new_name);
  return has_agent_ ? connect(patience) : kj::READY_NOW;
}

void AgentLink::park() {
  if (phase_ != Phase::kClosed) {
    hang_up(Phase::kParked);
  }
}

void AgentLink::unpark() {
  if (phase_ == Phase::kParked) {
    // Commands may have lost their clients meanwhile.
    pending_take_over_ = pending_take_over_.value_or("");
    hang_up(Phase::kApart);
  }
  holds_calls_ = false;
  changed_.notify();
}

void AgentLink::close(const Failure& reason) {
  if (phase_ != Phase::kClosed) {
    closed_for_ = reason;
    vmm_ = nullptr;
    holds_calls_ = false;
    hang_up(Phase::kClosed);
  }
}

void AgentLink::hang_up(Phase next) {
  phase_ = next;
  ++generation_;
  dialing_.cancel("the node has hung up");
  keeping_clock_ = nullptr;
  agent_ = nullptr;
  connection_ = nullptr;
  changed_.notify();
}

kj::Promise<void> AgentLink::require_version(uint32_t version, const char* what) {
  return call([](Agent& /*it_has_answered*/) { return kj::Promise<void>(kj::READY_NOW); }).then([=, this] {
    if (version_ < version) {
      fail(ErrorCode::INCOMPATIBLE, "this VM's agent is too old for ", what,
           "; reboot the VM, or make it from an image");
    }
  });
}

void AgentLink::follow(const CommandId& id) {
  if (!followed_.insert(id).second) {
    fail(ErrorCode::WRONG_STATE, "another client is attached to ", id);
  }
  touch();
}

void AgentLink::unfollow(const CommandId& id, std::function<kj::Promise<void>(Agent&)> farewell) {
  followed_.erase(id);
  if (phase_ != Phase::kParked) {
    touch();
    told_.add(call(std::move(farewell)));
  }
}

kj::Promise<void> AgentLink::after_running_for(kj::Duration time) {
  const kj::TimePoint start = timer().now();
  if (phase_ == Phase::kParked) {
    return changed_.wait().then([this, time] { return after_running_for(time); });
  }
  return timer().afterDelay(time).exclusiveJoin(changed_.wait()).then([this, end = start + time] {
    return timer().now() >= end ? kj::READY_NOW : after_running_for(end - timer().now());
  });
}

kj::Promise<void> AgentLink::connect(std::chrono::milliseconds patience) {
  switch (phase_) {
    case Phase::kClosed:
      return to_exception(closed_for_);
    case Phase::kParked:
      return changed_.wait();
    case Phase::kApart:
      break;
    default:
      return ready_.addBranch();
  }
  phase_ = Phase::kDialing;
  const auto conclude = [this, generation =
                                   ++generation_](std::optional<kj::Exception> failure) -> kj::Promise<void> {
    if (generation != generation_) {
      return phase_ == Phase::kClosed ? kj::Promise<void>(to_exception(closed_for_)) : kj::READY_NOW;
    }
    if (failure) {
      phase_ = Phase::kApart;
      return kj::mv(*failure);
    }
    phase_ = Phase::kConnected;
    watch_connection();
    changed_.notify();
    return kj::READY_NOW;
  };
  auto dialed = dialing_.wrap(kj::evalNow([&, this] {
    return relay_ ? dial_relay()
                  : ramet::within(timer(), patience, "the guest's agent did not answer", dial(kFirstPause));
  }));
  ready_ = dialed
               .then([conclude] { return conclude(std::nullopt); },
                     [conclude](kj::Exception&& failure) { return conclude(kj::mv(failure)); })
               .fork();
  return ready_.addBranch();
}

kj::Own<AgentLink::Use> AgentLink::use() {
  return kj::heap<Use>(*this);
}

kj::Promise<kj::Own<kj::AsyncIoStream>> AgentLink::dial_stream() {
  // The call sends nothing, and only waits until the agent is there.
  return call([](Agent& /*agent*/) { return kj::Promise<void>(kj::READY_NOW); }).then([this] {
    if (streams_ >= kMaxStreams) {
      fail(ErrorCode::NO_CAPACITY, "the VM has ", kMaxStreams, " port streams open, which is the limit");
    }
    auto socket = join_socket(agent::STREAM_PORT);
    ++streams_;
    auto counted = socket.first.attach(kj::defer([link = kj::addRef(*this)]() mutable { --link->streams_; }));
    return socket.second.then([counted = kj::mv(counted)]() mutable { return kj::mv(counted); });
  });
}

kj::Promise<void> AgentLink::when_reconnected() {
  return changed_.wait().then([this] { return is_connected() ? kj::READY_NOW : when_reconnected(); });
}

kj::Promise<kj::Own<kj::AsyncIoStream>> AgentLink::accept_caller() {
  return call([this](Agent& agent) -> kj::Promise<kj::Own<kj::AsyncIoStream>> {
    if (version_ < kFirstVersionWithCallers) {
      fail(ErrorCode::INCOMPATIBLE, "it passes on no callers");
    }
    return agent.awaitCallerRequest().send().then([this](auto&& /*response*/) {
      auto socket = join_socket(agent::CALLER_PORT);
      return socket.second.then([stream = kj::mv(socket.first)]() mutable { return kj::mv(stream); });
    });
  });
}

std::pair<kj::Own<kj::AsyncIoStream>, kj::Promise<void>> AgentLink::join_socket(uint32_t port) {
  auto [ours, theirs] = make_socket_pair();
  auto request = vmm_.connectRequest();
  request.setPort(port);
  request.setSocket(offer_file(std::move(theirs)));
  return {wrap_socket(*io_.lowLevelProvider, std::move(ours)), done(request.send())};
}

kj::Promise<void> AgentLink::dial(kj::Duration pause) {
  auto [socket, joined] = join_socket(agent::VSOCK_PORT);
  connection_ = Connection::guarded(gather_writes(kj::mv(socket)), timer(), nullptr, kGuestLimits);
  agent_ = connection_->peer<agent::Agent>();
  auto greeted = greet();
  return joined.then([greeted = kj::mv(greeted)]() mutable { return kj::mv(greeted); })
      .catch_([this, pause](kj::Exception&& failure) -> kj::Promise<void> {
        if (!is_disconnect(failure)) {
          return distrust(failure);
        }
        // Nothing listens yet: the guest is booting, or its agent is restarting.
        return timer().afterDelay(pause).then(
            [this, pause] { return dial(kj::min(2 * pause, kLongestPause)); });
      });
}

kj::Promise<void> AgentLink::dial_relay() {
  return relay_().then([this](Agent relayed) {
    agent_ = kj::mv(relayed);
    return agent_.helloRequest().send().then(
        [this](auto hello) -> kj::Promise<void> {
          instance_ = hello.getInstance();
          return kj::READY_NOW;
        },
        [this](kj::Exception&& failure) -> kj::Promise<void> {
          if (to_failure(failure).code != ErrorCode::UNAVAILABLE) {
            return kj::mv(failure);
          }
          return timer().afterDelay(5 * kFirstPause).then([this] { return dial_relay(); });
        });
  });
}

// A signal that is sent to a connection that broke while idle could not be sent again.
void AgentLink::watch_connection() {
  if (relay_) {
    return;
  }
  watching_ = connection_->when_closed()
                  .then([this, generation = generation_] { note_break(generation); })
                  .eagerlyEvaluate([](kj::Exception&& /*we_closed_it*/) {});
  keeping_clock_ = keep_guest_clock(timer(), agent_, version_)
                       .eagerlyEvaluate([](kj::Exception&& /*the_next_connection_sets_it*/) {});
}

void AgentLink::note_break(uint64_t generation) {
  if (generation == generation_) {
    phase_ = Phase::kApart;
  }
}

kj::Promise<void> AgentLink::greet() {
  // All at once, in this order: the clock before the files of a new identity are written.
  auto steps = kj::heapArrayBuilder<kj::Promise<void>>(3);
  steps.add(agent_.helloRequest().send().then([this](auto hello) {
    if (hello.getVersion() == 0 || hello.getVersion() > agent::PROTOCOL_VERSION) {
      fail(ErrorCode::INCOMPATIBLE, "it speaks version ", hello.getVersion(),
           " of the protocol, and this node up to ", agent::PROTOCOL_VERSION);
    }
    instance_ = hello.getInstance();
    version_ = hello.getVersion();
  }));
  steps.add(set_guest_clock(agent_));
  kj::Promise<void> taken_over = kj::READY_NOW;
  if (pending_take_over_) {
    std::array<uint8_t, 32> entropy{};
    fill_random(entropy);
    auto request = agent_.takeOverRequest();
    request.setEntropy(data_of(entropy));
    request.setNewName(*pending_take_over_);
    request.setOwnName(own_name_);
    fill_texts(request.initFollowed(followed_.size()), followed_);
    taken_over = request.send().then([this](auto&& /*response*/) { pending_take_over_.reset(); });
  }
  steps.add(kj::mv(taken_over));
  return kj::joinPromises(steps.finish());
}

kj::Promise<void> AgentLink::recover(const kj::Exception& failure, uint64_t generation) {
  const bool is_break = relay_ ? to_failure(failure).code == ErrorCode::UNAVAILABLE : is_disconnect(failure);
  if (generation == generation_ && !is_break) {
    return relay_ ? kj::cp(failure) : distrust(failure);
  }
  note_break(generation);
  // The pause keeps an agent that hangs up at once from occupying the node.
  return timer().afterDelay(5 * kFirstPause);
}

kj::Promise<void> AgentLink::call_once(std::function<kj::Promise<void>(Agent&)> send) {
  return call([send = std::move(send), sent = std::make_shared<bool>()](Agent& agent) {
           return std::exchange(*sent, true) ? kj::Promise<bool>(false)
                                             : send(agent).then([] { return true; });
         })
      .then([](bool answered) {
        if (!answered) {
          fail(ErrorCode::UNAVAILABLE,
               "the connection to the guest broke, and the call may or may not have arrived");
        }
      });
}

}  // namespace ramet
