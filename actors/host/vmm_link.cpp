#include "ramet/actors/host/vmm_link.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "ramet/storage/file_capability.h"

namespace ramet {
namespace {

void kill(const File& pidfd) {
  ::syscall(SYS_pidfd_send_signal, pidfd.get(), SIGKILL, nullptr, 0);
}

}  // namespace

VmmLink::VmmLink(kj::AsyncIoContext& io, const RunDirectory& run, const Deadlines& deadlines, VmId vm,
                 File socket)
    : timer_(io.provider->getTimer()),
      deadlines_(deadlines),
      vm_(std::move(vm)),
      connection_(
          Connection::with_descriptors(wrap_socket(*io.lowLevelProvider, std::move(socket)), nullptr)),
      vmm_(connection_->peer<control::Vmm>()),
      agent_(kj::refcounted<AgentLink>(io, vmm_, deadlines)) {
  auto terminated = kj::newPromiseAndFulfiller<Message<msg::Exited>>();
  terminated_ = kj::mv(terminated.fulfiller);
  auto ended = connection_->when_closed().then([this, &run] { return run.read_exit(vm_); });
  exited_ = terminated.promise.exclusiveJoin(kj::mv(ended))
                .then([this](Message<msg::Exited> exited) {
                  agent_->close(describe(exited));
                  return exited;
                })
                .fork();
}

VmmLink::~VmmLink() noexcept(false) {
  agent_->close({ErrorCode::UNAVAILABLE, concat("the node has let go of VM ", vm_)});
}

kj::Promise<Message<msg::Started>> VmmLink::hello() {
  auto greeted = vmm_.helloRequest().send().then([this](auto hello) {
    pidfd_ = take_file(hello.getPidfd());
    if (hello.getVersion() > control::PROTOCOL_VERSION) {
      fail(ErrorCode::INCOMPATIBLE, "the VMM of ", vm_, " speaks version ", hello.getVersion(),
           " of the control protocol, and this node up to ", control::PROTOCOL_VERSION);
    }
    return Message<msg::Started>::build([&](auto started) {
      started.setVm(vm_.str());
      started.setVmmPid(hello.getPid());
      started.setTopLayer(hello.getTopLayer());
    });
  });
  return guard(kj::mv(greeted), deadlines_.answer, "the VMM did not answer");
}

kj::Promise<void> VmmLink::terminate() {
  terminated_->fulfill(Message<msg::Exited>::build([](auto exited) { exited.setTerminated(); }));
  if (pidfd_) {
    kill(pidfd_);
    return done(when_exited());
  }
  // It has never answered. It is killed if it ever does.
  return vmm_.helloRequest().send().then([](auto hello) { kill(take_file(hello.getPidfd())); });
}

Failure VmmLink::describe(const Message<msg::Exited>& exited) const {
  switch (exited->which()) {
    case msg::Exited::POWERED_OFF:
      return {ErrorCode::WRONG_STATE, concat("VM ", vm_, " has powered off")};
    case msg::Exited::TERMINATED:
      return {ErrorCode::WRONG_STATE, concat("VM ", vm_, " was deleted or suspended")};
    case msg::Exited::FAILURE:
      break;
  }
  // A VMM that refuses a snapshot says so with a code.
  const Failure words = parse_failure(view(exited->getFailure()));
  return {words.code == ErrorCode::INTERNAL ? ErrorCode::GUEST_FAILED : words.code,
          concat("VM ", vm_, " has failed: ", words.message)};
}

kj::Promise<void> VmmLink::explain(kj::Exception&& failure) {
  // A lost connection is about to be explained by the VMM's exit.
  if (failure.getType() == kj::Exception::Type::DISCONNECTED) {
    return kj::READY_NOW;
  }
  return kj::mv(failure);
}

}  // namespace ramet
