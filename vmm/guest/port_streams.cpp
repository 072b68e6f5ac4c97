#include "ramet/vmm/guest/port_streams.h"

#include <sys/wait.h>
#include <unistd.h>

#include "ramet/schema/error.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet::guest {
namespace {

using agent::StreamAnswer;
using Stream = kj::Own<kj::AsyncIoStream>;

kj::Promise<void> answer(kj::AsyncIoStream& node, StreamAnswer outcome) {
  auto byte = kj::heap<uint8_t>(static_cast<uint8_t>(outcome));
  auto written = node.write(byte.get(), 1);
  return written.attach(kj::mv(byte));
}

}  // namespace

kj::Promise<void> PortStreams::serve(File socket) {
  auto node = io_.lowLevelProvider->wrapSocketFd(kj::AutoCloseFd(socket.release()));
  auto port = kj::heap<uint16_t>();
  auto read = node->read(port.get(), sizeof *port);
  return read.then([this, node = kj::mv(node), port = kj::mv(port)]() mutable {
    return *port == 0 ? join_ssh(kj::mv(node)) : join_port(kj::mv(node), *port);
  });
}

kj::Promise<Stream> PortStreams::dial(const char* address, uint16_t port) {
  return io_.provider->getNetwork().parseAddress(address, port).then([](kj::Own<kj::NetworkAddress> parsed) {
    return parsed->connect().attach(kj::mv(parsed));
  });
}

kj::Promise<void> PortStreams::join_port(Stream node, uint16_t port) {
  kj::AsyncIoStream& ours = *node;
  return dial("127.0.0.1", port)
      .catch_([this, port](kj::Exception&& /*refused*/) { return dial("::1", port); })
      .then(
          [&ours](Stream server) {
            return answer(ours, StreamAnswer::CONNECTED)
                .then([&ours, &theirs = *server] { return join_streams(ours, theirs); })
                .attach(kj::mv(server));
          },
          [&ours](kj::Exception&& /*refused*/) { return answer(ours, StreamAnswer::REFUSED); })
      .attach(kj::mv(node));
}

kj::Promise<void> PortStreams::join_ssh(Stream node) {
  const std::vector<std::string> argv = system_.ssh_server();
  if (argv.empty() || ::access(argv.front().c_str(), X_OK) < 0) {
    return answer(*node, StreamAnswer::FAILED).attach(kj::mv(node));
  }
  auto answered = answer(*node, StreamAnswer::CONNECTED);
  return answered.then([this, argv, node = kj::mv(node)]() mutable {
    const File socket = File::duplicate(node->getFd().orDefault(-1));
    node = nullptr;
    check(::fcntl(socket.get(), F_SETFL, 0), "make a socket block");
    return run_on_socket(argv, socket);
  });
}

kj::Promise<void> PortStreams::run_on_socket(const std::vector<std::string>& argv, const File& socket) {
  File cgroup;
  if (!cgroup_root_.empty()) {
    fs::create_directory(cgroup_root_ / "ssh");
    cgroup = File::open(cgroup_root_ / "ssh", O_DIRECTORY);
  }
  Child child = spawn(*own_command(argv), cgroup, socket);
  auto observer = kj::heap<kj::UnixEventPort::FdObserver>(io_.unixEventPort, child.pidfd.get(),
                                                          kj::UnixEventPort::FdObserver::OBSERVE_READ);
  auto ended = observer->whenBecomesReadable();
  return ended.attach(kj::mv(observer)).attach(std::move(child.pidfd)).then([pid = child.pid] {
    ::waitpid(pid, nullptr, 0);
  });
}

}  // namespace ramet::guest
