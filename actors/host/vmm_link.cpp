#include "ramet/actors/host/vmm_link.h"

#include <kj/debug.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

void kill(const File& pidfd) {
  ::syscall(SYS_pidfd_send_signal, pidfd.get(), SIGKILL, nullptr, 0);
}

// A VMM that has ended since its answer counts as one that has hung up.
File open_process(pid_t pid) {
  File pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  if (!pidfd && errno == ESRCH) {
    kj::throwFatalException(KJ_EXCEPTION(DISCONNECTED, "the VMM has ended"));
  }
  check(pidfd.get(), "watch the VMM's process");
  return pidfd;
}

}  // namespace

VmmLink::VmmLink(kj::AsyncIoContext& io, const RunDirectory& run, VmId vm, File socket,
                 kj::Own<AgentLink> agent)
    : timer_(io.provider->getTimer()),
      vm_(std::move(vm)),
      connection_(
          Connection::with_descriptors(wrap_socket(*io.lowLevelProvider, std::move(socket)), nullptr)),
      vmm_(connection_->peer<control::Vmm>()),
      agent_(kj::mv(agent)) {
  agent_->bind(vmm_);
  auto terminated = kj::newPromiseAndFulfiller<Message<msg::Exited>>();
  terminated_ = kj::mv(terminated.fulfiller);
  auto ended = connection_->when_closed().then([this, &run] { return run.read_exit(vm_); });
  exited_ = terminated.promise.exclusiveJoin(kj::mv(ended))
                .then([this](Message<msg::Exited> exited) {
                  if (!terminating_) {
                    agent_->close(describe(exited));
                  }
                  return exited;
                })
                .fork();
}

VmmLink::~VmmLink() noexcept(false) {
  if (!terminating_) {
    agent_->close({ErrorCode::UNAVAILABLE, concat("the node has let go of VM ", vm_)});
  }
}

kj::Promise<Message<msg::Launched>> VmmLink::hello() {
  auto greeted = vmm_.helloRequest().send().then([this](auto hello) {
    const pid_t pid = maker_of(hello.getWitness());
    pidfd_ = open_process(pid);
    pid_ = pid;
    if (hello.getVersion() > control::PROTOCOL_VERSION) {
      fail(ErrorCode::INCOMPATIBLE, "the VMM of ", vm_, " speaks version ", hello.getVersion(),
           " of the control protocol, and this node up to ", control::PROTOCOL_VERSION);
    }
    return Message<msg::Launched>::build([&](auto started) {
      started.setVm(vm_.str());
      started.setVmmPid(pid);
      started.setTopLayer(hello.getTopLayer());
    });
  });
  return guard(kj::mv(greeted), agent_->deadlines().answer, "the VMM did not answer");
}

kj::Promise<void> VmmLink::grow_disk(uint64_t bytes) {
  auto request = vmm_.growDiskRequest();
  request.setBytes(bytes);
  return call(kj::mv(request)).catch_([vm = vm_](kj::Exception&& failure) {
    if (failure.getType() == kj::Exception::Type::UNIMPLEMENTED) {
      fail(ErrorCode::INCOMPATIBLE, "an earlier release has started ", vm,
           "; suspend it, and grow its disk then");
    }
    kj::throwFatalException(kj::mv(failure));
  });
}

kj::Promise<Message<api::Work>> VmmLink::measure() {
  return guard(
      vmm_.measureRequest().send().then([](auto answer) { return Message<api::Work>(answer.getWork()); }),
      agent_->deadlines().answer, "the VMM did not answer");
}

kj::Promise<void> VmmLink::hold(bool still) {
  held_ = still;
  return send_hold(still);
}

kj::Promise<void> VmmLink::send_hold(bool still) {
  return still || held_ ? done(vmm_.holdRequest().send()) : done(vmm_.releaseRequest().send());
}

kj::Promise<void> VmmLink::slow_down(unsigned factor) {
  return alternate(factor).attach(kj::defer([link = kj::addRef(*this)]() mutable {
    link->send_hold(false).attach(kj::addRef(*link)).detach([](kj::Exception&& /*it_has_ended*/) {});
  }));
}

kj::Promise<void> VmmLink::alternate(unsigned factor) {
  constexpr auto kTurn = 10 * kj::MILLISECONDS;
  return send_hold(true)
      .then([=, this] { return timer_.afterDelay((factor - 1) * kTurn); })
      .then([this] { return send_hold(false); })
      .then([=, this] { return timer_.afterDelay(kTurn); })
      .then([=, this] { return alternate(factor); });
}

kj::Promise<Message<msg::Exited>> VmmLink::shut_down(std::chrono::milliseconds grace) {
  using Exited = Message<msg::Exited>;
  if (!agent_->has_agent()) {
    grace = {};
  }
  kj::Promise<void> asked = kj::READY_NOW;
  if (grace.count() > 0) {
    asked = agent_->call([](auto& agent) { return done(agent.powerOffRequest().send()); });
  }
  auto impatient =
      asked
          .then([] { return kj::Promise<void>(kj::NEVER_DONE); },
                [](kj::Exception&& /*the_grace_decides*/) { return kj::Promise<void>(kj::NEVER_DONE); })
          .exclusiveJoin(timer_.afterDelay(to_kj(grace)));
  auto forced = impatient.then([this] {
    power_was_cut_ = true;
    auto overdue = within(timer_, agent_->deadlines().store, "the VMM did not power off", when_exited());
    return overdue.attach(vmm_.powerOffRequest().send());
  });
  return when_exited()
      .exclusiveJoin(kj::mv(forced))
      .then([this](const Exited& exited) {
        return power_was_cut_ && exited->isPoweredOff() ? Exited::build([](auto root) { root.setPowerCut(); })
                                                        : exited;
      })
      .attach(kj::addRef(*this));
}

kj::Promise<void> VmmLink::terminate() {
  terminating_ = true;
  terminated_->fulfill(Message<msg::Exited>::build([](auto exited) { exited.setTerminated(); }));
  if (pidfd_) {
    kill(pidfd_);
    return done(when_exited());
  }
  // It has never answered. It is killed if it ever does.
  return vmm_.helloRequest().send().then(
      [](auto hello) { kill(open_process(maker_of(hello.getWitness()))); });
}

Failure VmmLink::describe(const Message<msg::Exited>& exited) const {
  if (exited->isTerminated()) {
    return {ErrorCode::WRONG_STATE, concat("VM ", vm_, " was deleted, suspended or rolled back")};
  }
  if (!exited->isFailure()) {
    return {ErrorCode::WRONG_STATE, concat("VM ", vm_, " has powered off")};
  }
  // A VMM that refuses a snapshot says so with a code.
  const Failure words = parse_failure(view(exited->getFailure()));
  return {words.code == ErrorCode::INTERNAL ? ErrorCode::GUEST_FAILED : words.code,
          concat("VM ", vm_, " has failed: ", words.message)};
}

}  // namespace ramet
