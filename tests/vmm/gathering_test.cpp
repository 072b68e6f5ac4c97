#include <capnp/rpc.capnp.h>
#include <capnp/serialize.h>
#include <sys/socket.h>

#include "ramet/schema/rpc/gathering_stream.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

std::string framed(const std::function<void(capnp::rpc::Message::Builder)>& fill) {
  capnp::MallocMessageBuilder message;
  fill(message.getRoot<capnp::rpc::Message>());
  const auto words = capnp::messageToFlatArray(message);
  return {words.asChars().begin(), words.asChars().end()};
}

std::string call(uint32_t question, unsigned bytes = 0) {
  return framed([&](auto message) {
    message.initCall().setQuestionId(question);
    message.getCall().getParams().getContent().template initAs<capnp::Data>(bytes);
  });
}

std::string finish(uint32_t question) {
  return framed([&](auto message) { message.initFinish().setQuestionId(question); });
}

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
  write(call(1));
  write(call(2));
  CHECK(arrived() == Words{call(1) + call(2)});

  const std::string large = call(5, 16 * kKiB);
  write(call(3));
  write(large);
  write(call(4));
  stream->shutdownWrite();
  CHECK(arrived() == Words{call(3), large, call(4)});
  char byte = 0;
  CHECK(::recv(peer.get(), &byte, 1, MSG_DONTWAIT) == 0);
}

TEST_CASE_METHOD(Gathering, "A finish waits for the next other message, and goes before it") {
  write(finish(1));
  CHECK(arrived().empty());
  write(finish(2));
  CHECK(arrived().empty());
  write(call(1));
  CHECK(arrived() == Words{finish(1) + finish(2) + call(1)});

  // A call may reuse the number of the one just finished.
  const std::string large = call(1, 16 * kKiB);
  write(finish(1));
  write(large);
  write(finish(1));
  stream->shutdownWrite();
  CHECK(arrived() == Words{finish(1), large, finish(1)});
}

TEST_CASE_METHOD(Gathering, "A gathered write that fails shows in the next one") {
  peer = {};
  write(call(1));
  io.waitScope.poll();
  CHECK_THROWS_AS(write(call(2)), kj::Exception);
}

}  // namespace ramet::testing
