#include "ramet/vmm/guest/callers.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include "ramet/schema/error.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet::guest {
namespace {

File listen_on_loopback(uint16_t port) {
  File socket(check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket"));
  const int yes = 1;
  check(::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes), "set up a socket");
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "take port ",
        port);
  check(::listen(socket.get(), SOMAXCONN), "listen on port ", port);
  return socket;
}

}  // namespace

Callers::Callers(kj::AsyncIoContext& io, uint16_t port)
    : io_(io),
      listener_(listen_on_loopback(port)),
      observer_(io.unixEventPort, listener_.get(), kj::UnixEventPort::FdObserver::OBSERVE_READ) {}

uint16_t Callers::port() const {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  check(::getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size), "find a socket's port");
  return ntohs(address.sin_port);
}

kj::Promise<void> Callers::when_waiting() {
  pollfd wish{listener_.get(), POLLIN, 0};
  return ::poll(&wish, 1, 0) > 0 ? kj::READY_NOW : observer_.whenBecomesReadable();
}

kj::Promise<void> Callers::join_next(File node) {
  File caller(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!caller) {
    return kj::READY_NOW;
  }
  auto left = io_.lowLevelProvider->wrapSocketFd(kj::AutoCloseFd(node.release()));
  auto right = io_.lowLevelProvider->wrapSocketFd(kj::AutoCloseFd(caller.release()));
  auto joined = join_streams(*left, *right);
  return joined.attach(kj::mv(left), kj::mv(right));
}

}  // namespace ramet::guest
