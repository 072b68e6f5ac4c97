// ramet-agent: runs commands, reaches files and opens ports in a guest for its node, which connects over
// vsock.

#include <linux/vm_sockets.h>
#include <sys/socket.h>

#include <functional>
#include <iostream>

#include "ramet/schema/error.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/schema/rpc/gathering_stream.h"
#include "ramet/vmm/guest/file_worker.h"
#include "ramet/vmm/guest/image_service.h"
#include "ramet/vmm/guest/port_streams.h"
#include "ramet/vmm/guest/systems.h"

namespace ramet::guest {
namespace {

// Takes the connections that come from the host. The guest's own users can reach the port too.
class VsockListener {
 public:
  VsockListener(kj::AsyncIoContext& io, uint32_t port)
      : socket_(
            check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a vsock socket")),
        observer_(io.unixEventPort, socket_.get(), kj::UnixEventPort::FdObserver::OBSERVE_READ) {
    sockaddr_vm address{};
    address.svm_family = AF_VSOCK;
    address.svm_cid = VMADDR_CID_ANY;
    address.svm_port = port;
    check(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address),
          "take the agent's port");
    check(::listen(socket_.get(), SOMAXCONN), "listen on vsock");
  }

  // Ends only in failure.
  kj::Promise<void> serve(const std::function<kj::Promise<void>(File)>& converse) {
    for (;;) {
      sockaddr_vm peer{};
      socklen_t size = sizeof peer;
      File socket(::accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC));
      if (!socket) {
        return observer_.whenBecomesReadable().then([this, converse] { return serve(converse); });
      }
      if (peer.svm_cid == VMADDR_CID_HOST) {
        connections_.add(kj::evalNow([&] { return converse(std::move(socket)); }));
      }
    }
  }

 private:
  File socket_;
  kj::UnixEventPort::FdObserver observer_;
  kj::TaskSet connections_{ignore_failures()};
};

void serve(System&& system, const fs::path& cgroup_root) {
  raise_open_files_limit();
  auto io = kj::setupAsyncIo();
  Callers callers(io, agent::CALLER_PORT);
  capnp::Capability::Client service = kj::heap<Service>(io, system, callers, cgroup_root);
  PortStreams streams(io, system, cgroup_root);
  // First, since a node that has reached the service takes these two for granted.
  VsockListener for_callers(io, agent::CALLER_PORT);
  VsockListener for_streams(io, agent::STREAM_PORT);
  VsockListener for_service(io, agent::VSOCK_PORT);
  auto calls = for_service.serve([&](File socket) {
    auto stream = io.lowLevelProvider->wrapSocketFd(kj::AutoCloseFd(socket.release()));
    auto connection = Connection::plain(gather_writes(kj::mv(stream)), capnp::Capability::Client(service));
    return connection->when_closed().attach(kj::mv(connection));
  });
  auto ports = for_streams.serve([&](File socket) { return streams.serve(std::move(socket)); });
  auto joined = for_callers.serve([&](File socket) { return callers.join_next(std::move(socket)); });
  calls.exclusiveJoin(kj::mv(ports)).exclusiveJoin(kj::mv(joined)).wait(io.waitScope);
}

// Returns false for arguments that it doesn't know.
bool run(const std::vector<std::string>& arguments) {
  const std::string first = arguments.empty() ? "--help" : arguments.front();
  if (arguments.size() == 1 && first == "--grow") {
    grow_root_filesystem();
  } else if (arguments.size() == 1 && !first.starts_with('-')) {
    serve(DebianSystem(), first);
  } else if (arguments.size() == 2 && first == "--image") {
    serve(ImageSystem(), arguments[1]);
  } else if (arguments.size() == 2 && first == "--service") {
    look_up_users_in_files();
    supervise_service(arguments[1]);
  } else if (arguments.size() == 2 && first == kFileWorkerFlag) {
    serve_files(arguments[1]);
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace ramet::guest

int main(int argc, char** argv) {
  try {
    if (!ramet::guest::run({argv + 1, argv + argc})) {
      std::cerr
          << "usage: ramet-agent CGROUP\nIt runs inside a Ramet VM, as the systemd service ramet-agent.\n";
      return 2;
    }
  } catch (...) {
    std::cerr << "ramet-agent: " << ramet::current_failure().message << "\n";
    return 1;
  }
}
