#include "ramet/api/client/blocking_io.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "ramet/schema/error.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/size.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

// Whether to try again. The descriptor may be one that another process has made non-blocking.
bool waited_for(int descriptor, short event) {
  pollfd wanted{descriptor, event, 0};
  return errno == EINTR || (errno == EAGAIN && (::poll(&wanted, 1, -1) > 0 || errno == EINTR));
}

}  // namespace

bool write_all(int descriptor, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && !waited_for(descriptor, POLLOUT)) {
      return false;
    }
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

void write_output(int descriptor, std::string_view text) {
  const bool written = write_all(descriptor, bytes_of(text));
  if (!written && errno == EPIPE) {
    std::quick_exit(kSignalBase + SIGPIPE);
  }
  check(written ? 0 : -1, "write the output");
}

void relay_in_background(File source, File target) {
  std::thread([source = std::move(source), target = std::move(target)] {
    std::vector<uint8_t> buffer(128 * kKiB);
    for (bool going = true; going;) {
      const ssize_t count = ::read(source.get(), buffer.data(), buffer.size());
      going = count < 0 ? waited_for(source.get(), POLLIN)
                        : count > 0 && write_all(target.get(), Bytes(buffer).first(count));
    }
    ::shutdown(target.get(), SHUT_WR);
  }).detach();
}

kj::Own<kj::AsyncInputStream> standard_input(kj::AsyncIoContext& io) {
  auto [ours, theirs] = make_socket_pair();
  relay_in_background(File::duplicate(STDIN_FILENO), std::move(theirs));
  return wrap_socket(*io.lowLevelProvider, std::move(ours));
}

api::ByteSink::Client sink_for(int descriptor) {
  return ramet::sink_to([descriptor](std::string_view data) { write_output(descriptor, data); });
}

}  // namespace ramet
