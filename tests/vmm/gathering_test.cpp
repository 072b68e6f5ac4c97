#include <sys/socket.h>

#include "ramet/schema/gathering_stream.h"
#include "ramet/storage/file_capability.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// Over a socket that keeps each write apart.
struct Gathering {
  Gathering() {
    std::array<int, 2> ends{};
    check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
    stream = gather_writes(wrap_socket(*io.lowLevelProvider, File(ends[0])));
    peer = File(ends[1]);
  }

  void write(const std::string& text) { stream->write(text.data(), text.size()).wait(io.waitScope); }

  Words arrived() {
    io.waitScope.poll();
    Words packets;
    std::string buffer(64 * kKiB, 0);
    for (ssize_t size = 0; (size = ::recv(peer.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
      packets.push_back(buffer.substr(0, size));
    }
    return packets;
  }

  kj::AsyncIoContext io = kj::setupAsyncIo();
  kj::Own<kj::AsyncIoStream> stream;
  File peer;
};

}  // namespace

TEST_CASE_METHOD(Gathering,
                 "Small writes go out as one when the loop is idle, and in order with large ones") {
  write("a");
  write("b");
  CHECK(arrived() == Words{"ab"});

  const std::string large(16 * kKiB, 'x');
  write("c");
  write(large);
  write("d");
  stream->shutdownWrite();
  CHECK(arrived() == Words{"c", large, "d"});
  char byte = 0;
  CHECK(::recv(peer.get(), &byte, 1, MSG_DONTWAIT) == 0);
}

TEST_CASE_METHOD(Gathering, "A gathered write that fails shows in the next one") {
  peer = {};
  write("a");
  io.waitScope.poll();
  CHECK_THROWS_AS(write("b"), kj::Exception);
}

}  // namespace ramet::testing
