// ramet-agent: runs commands in a guest for its node, which connects over vsock.

#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include <iostream>

#include "ramet/schema/connection.h"
#include "ramet/schema/error.h"
#include "ramet/vmm/guest/debian_system.h"

namespace ramet::guest {
namespace {

File listen_on_vsock() {
  File socket(
      check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a vsock socket"));
  sockaddr_vm address{};
  address.svm_family = AF_VSOCK;
  address.svm_cid = VMADDR_CID_ANY;
  address.svm_port = agent::VSOCK_PORT;
  check(::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), "take the agent's port");
  check(::listen(socket.get(), SOMAXCONN), "listen on vsock");
  return socket;
}

[[noreturn]] void serve(const fs::path& cgroup_root) {
  auto io = kj::setupAsyncIo();
  DebianSystem system;
  capnp::Capability::Client service = kj::heap<Service>(io, system, cgroup_root);
  const File listener = listen_on_vsock();
  kj::UnixEventPort::FdObserver observer(io.unixEventPort, listener.get(),
                                         kj::UnixEventPort::FdObserver::OBSERVE_READ);
  kj::TaskSet connections(ignore_failures());
  for (;;) {
    sockaddr_vm peer{};
    socklen_t size = sizeof peer;
    File socket(::accept4(listener.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC));
    if (!socket) {
      observer.whenBecomesReadable().wait(io.waitScope);
    } else if (peer.svm_cid == VMADDR_CID_HOST) {  // The guest's own users can reach this port too.
      auto stream = io.lowLevelProvider->wrapSocketFd(kj::AutoCloseFd(socket.release()));
      auto connection = Connection::plain(kj::mv(stream), capnp::Capability::Client(service));
      connections.add(connection->when_closed().attach(kj::mv(connection)));
    }
  }
}

}  // namespace
}  // namespace ramet::guest

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr
        << "usage: ramet-agent CGROUP\nIt runs inside a Ramet VM, as the systemd service ramet-agent.\n";
    return 2;
  }
  try {
    ramet::guest::serve(argv[1]);
  } catch (...) {
    std::cerr << "ramet-agent: " << ramet::current_failure().message << "\n";
    return 1;
  }
}
