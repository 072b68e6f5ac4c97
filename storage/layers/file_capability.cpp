#include "ramet/storage/layers/file_capability.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

class OfferedFile final : public control::File::Server {
 public:
  explicit OfferedFile(File file) : file_(std::move(file)) {}
  kj::Maybe<int> getFd() override { return file_.get(); }

 private:
  File file_;
};

// Names a socket through a descriptor of its directory.
class ShortAddress {
 public:
  explicit ShortAddress(const fs::path& path) : directory_(File::open(path.parent_path(), O_PATH)) {
    const std::string name = concat("/proc/self/fd/", directory_.get(), "/", path.filename().string());
    address_.sun_family = AF_UNIX;
    name.copy(address_.sun_path, sizeof address_.sun_path - 1);
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  File directory_;
  sockaddr_un address_{};
};

File make_socket() {
  return File(check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
}

}  // namespace

control::File::Client offer_file(File file) {
  return kj::heap<OfferedFile>(std::move(file));
}

File take_file(control::File::Client capability) {
  // Client::getFd() returns a promise, but a descriptor arrives with its capability or not at all.
  auto hook = capnp::ClientHook::from(kj::mv(capability));
  KJ_IF_MAYBE (descriptor, hook->getFd()) {
    return File::duplicate(*descriptor);
  }
  fail(ErrorCode::NO_CAPACITY, "a descriptor did not arrive; the limit of open files may be too low");
}

kj::Own<kj::AsyncCapabilityStream> wrap_socket(kj::LowLevelAsyncIoProvider& io, File socket) {
  return io.wrapUnixSocketFd(kj::AutoCloseFd(socket.release()), kj::LowLevelAsyncIoProvider::ALREADY_CLOEXEC);
}

std::pair<File, File> make_socket_pair() {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  return {File(ends[0]), File(ends[1])};
}

control::File::Client offer_witness() {
  return offer_file(make_socket_pair().first);
}

pid_t maker_of(control::File::Client witness) {
  ucred maker{};
  socklen_t size = sizeof maker;
  check(::getsockopt(take_file(kj::mv(witness)).get(), SOL_SOCKET, SO_PEERCRED, &maker, &size),
        "find a VMM's process");
  if (maker.pid <= 0 || maker.pid == ::getpid()) {
    fail(ErrorCode::GUEST_FAILED, "a VMM has sent a socket that it did not make");
  }
  return maker.pid;
}

File listen_on(const fs::path& path) {
  File socket = make_socket();
  fs::remove(path);
  check(::bind(socket.get(), ShortAddress(path).get(), sizeof(sockaddr_un)), "make the socket ", path);
  check(::listen(socket.get(), SOMAXCONN), "listen on ", path);
  return socket;
}

File connect_to(const fs::path& path) {
  if (!fs::exists(path)) {
    return {};
  }
  File socket = make_socket();
  const ShortAddress address(path);
  const int result = ::connect(socket.get(), address.get(), sizeof(sockaddr_un));
  if (result < 0 && (errno == ECONNREFUSED || errno == ENOENT)) {
    return {};
  }
  check(result, "connect to ", path);
  return socket;
}

}  // namespace ramet
