#include "ramet/actors/host/agent_link.h"

#include <array>

#include "ramet/actors/host/io_thread.h"
#include "ramet/schema/id.h"
#include "ramet/storage/file_capability.h"

namespace ramet {
namespace {

constexpr Connection::Limits kGuestLimits{kMiB, 0};  // An agent makes no calls.
constexpr auto kFirstPause = 2 * kj::MILLISECONDS;
constexpr auto kLongestPause = 250 * kj::MILLISECONDS;

// The clock is wrong by at most the time that its call took.
constexpr std::chrono::milliseconds kClockTolerance{100};
constexpr unsigned kClockAttempts = 5;

bool is_disconnect(const kj::Exception& exception) {
  return exception.getType() == kj::Exception::Type::DISCONNECTED;
}

// The guest chose this text and this code. It may tell of its command, and must not pose as the node.
kj::Exception distrust(const kj::Exception& exception) {
  const Failure failure = to_failure(exception);
  switch (failure.code) {
    case ErrorCode::INVALID_ARGUMENT:
    case ErrorCode::PERMISSION_DENIED:
    case ErrorCode::NO_CAPACITY:
    case ErrorCode::PROGRAM_NOT_FOUND:
    case ErrorCode::DIRECTORY_NOT_FOUND:
    case ErrorCode::USER_NOT_FOUND:
      return to_exception({failure.code, printable(failure.message)});
    case ErrorCode::NOT_FOUND:
      return to_exception(
          {ErrorCode::GUEST_FAILED, "the command was lost: the guest or its agent has restarted"});
    default:
      return to_exception(
          {ErrorCode::GUEST_FAILED, "the guest's agent failed: " + printable(failure.message)});
  }
}

}  // namespace

AgentLink::AgentLink(kj::AsyncIoContext& io, control::Vmm::Client vmm, const Deadlines& deadlines)
    : io_(io),
      vmm_(kj::mv(vmm)),
      deadlines_(deadlines),
      patience_(deadlines.boot),
      told_(ignore_failures()) {}

kj::Promise<void> AgentLink::take_over(std::string new_name, std::chrono::milliseconds patience) {
  pending_take_over_ = std::move(new_name);
  patience_ = patience;
  auto ready = done(connected());
  // Later connections may have to wait for a reboot.
  patience_ = deadlines_.boot;
  return ready;
}

kj::Promise<AgentLink::Agent> AgentLink::connected() {
  if (closed_) {
    return to_exception(*closed_);
  }
  if (!std::exchange(usable_, true)) {
    ++generation_;
    auto dialed =
        within(timer(), patience_, "the guest's agent did not answer", dialing_.wrap(dial(kFirstPause)));
    ready_ = dialed.then([this] { watch_connection(); })
                 .catch_([this](kj::Exception&& failure) {
                   usable_ = false;
                   kj::throwFatalException(kj::mv(failure));
                 })
                 .fork();
  }
  return ready_.addBranch().then([this] { return agent_; });
}

kj::Promise<void> AgentLink::dial(kj::Duration pause) {
  auto [ours, theirs] = make_socket_pair();
  auto request = vmm_.connectRequest();
  request.setPort(agent::VSOCK_PORT);
  request.setSocket(offer_file(std::move(theirs)));
  auto joined = done(request.send());
  connection_ = Connection::guarded(wrap_socket(*io_.lowLevelProvider, std::move(ours)), timer(), nullptr,
                                    kGuestLimits);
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

// A command that is sent to a connection that broke while idle could not be sent again.
void AgentLink::watch_connection() {
  if (closed_) {
    return;
  }
  watching_ = connection_->when_closed()
                  .then([this, generation = generation_] { usable_ &= generation != generation_; })
                  .eagerlyEvaluate([](kj::Exception&& /*we_closed_it*/) {});
}

kj::Promise<void> AgentLink::greet() {
  // All at once, in this order: the clock before the files of a new identity are written.
  auto steps = kj::heapArrayBuilder<kj::Promise<void>>(3);
  steps.add(agent_.helloRequest().send().then([](auto hello) {
    if (hello.getVersion() == 0 || hello.getVersion() > agent::PROTOCOL_VERSION) {
      fail(ErrorCode::INCOMPATIBLE, "it speaks version ", hello.getVersion(),
           " of the protocol, and this node up to ", agent::PROTOCOL_VERSION);
    }
  }));
  steps.add(set_clock(kClockAttempts));
  kj::Promise<void> taken_over = kj::READY_NOW;
  if (pending_take_over_) {
    std::array<uint8_t, 32> entropy{};
    fill_random(entropy);
    auto request = agent_.takeOverRequest();
    request.setEntropy(data_of(entropy));
    request.setNewName(*pending_take_over_);
    taken_over = request.send().then([this](auto&& /*response*/) { pending_take_over_.reset(); });
  }
  steps.add(kj::mv(taken_over));
  return kj::joinPromises(steps.finish());
}

kj::Promise<void> AgentLink::set_clock(unsigned attempts_left) {
  const auto sent = std::chrono::steady_clock::now();
  auto request = agent_.setClockRequest();
  request.setUnixNanos(unix_nanos_now());
  return request.send().then([this, sent, attempts_left](auto&& /*response*/) -> kj::Promise<void> {
    if (attempts_left > 1 && std::chrono::steady_clock::now() - sent > kClockTolerance) {
      return set_clock(attempts_left - 1);
    }
    return kj::READY_NOW;
  });
}

kj::Promise<void> AgentLink::recover(const kj::Exception& failure, uint64_t generation) {
  if (!is_disconnect(failure)) {
    return distrust(failure);
  }
  if (generation == generation_) {
    usable_ = false;
  }
  // The pause keeps an agent that hangs up at once from occupying the node.
  return timer().afterDelay(5 * kFirstPause);
}

kj::Promise<void> AgentLink::call_once(std::function<kj::Promise<void>(Agent&)> send) {
  auto ready = connected();
  return ready.then([this, send = std::move(send), generation = generation_](Agent agent) {
    return send(agent).catch_([this, generation](kj::Exception&& failure) {
      return recover(failure, generation).then([] {
        fail(ErrorCode::UNAVAILABLE,
             "the connection to the guest broke, and the call may or may not have arrived");
      });
    });
  });
}

void AgentLink::tell(std::function<kj::Promise<void>(Agent&)> send) {
  told_.add(call(std::move(send)));
}

void AgentLink::close(const Failure& reason) {
  if (closed_) {
    return;
  }
  closed_ = reason;
  dialing_.cancel(to_exception(reason));
  agent_ = nullptr;
  connection_ = nullptr;
  vmm_ = nullptr;
}

}  // namespace ramet
