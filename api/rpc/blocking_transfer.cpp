#include "ramet/api/rpc/blocking_transfer.h"

#include <sys/socket.h>
#include <unistd.h>

#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

size_t moved(ssize_t count) {
  if (count < 0 && errno == EAGAIN) {
    fail(ErrorCode::DEADLINE_EXCEEDED, "the archive's stream stood still for longer than deadlines.store");
  }
  return check(count, "pass the archive on");
}

class StreamSink final : public CancellableServer<api::ByteSink> {
 public:
  StreamSink(kj::Own<kj::AsyncIoStream> stream, kj::Promise<void> outcome, std::function<void()> on_end)
      : stream_(kj::mv(stream)), on_end_(std::move(on_end)), outcome_(outcome.fork()) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    const auto data = context.getParams().getData();
    return kj::evalNow([&] { return stream_->write(data.begin(), data.size()); })
        .catch_([this](kj::Exception&& /*the_reader_knows_why*/) { return outcome_.addBranch(); });
  }

  kj::Promise<void> end(EndContext /*context*/) override {
    on_end_();
    stream_->shutdownWrite();
    return kj::READY_NOW;
  }

  kj::Own<kj::AsyncIoStream> stream_;
  std::function<void()> on_end_;
  kj::ForkedPromise<void> outcome_;  // It goes first, since `on_end_` may own what its work uses.
};

}  // namespace

Transfer begin_transfer(Runtime& runtime, const std::string& tenant,
                        std::function<void(const File& socket)> work) {
  auto sockets = make_socket_pair();
  auto theirs = std::make_shared<File>(std::move(sockets.second));
  const int64_t millis = runtime.services().settings.deadlines.store.count();
  const timeval patience{millis / 1000, millis % 1000 * 1000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    check(::setsockopt(theirs->get(), SOL_SOCKET, option, &patience, sizeof patience),
          "give a socket a deadline");
  }
  return {wrap_socket(*runtime.host().io.lowLevelProvider, std::move(sockets.first)),
          runtime.in_background(
              tenant, [work = std::move(work), theirs, stop = runtime.services().stopping.get_token()] {
                const std::stop_callback interrupt(stop, [&] { ::shutdown(theirs->get(), SHUT_RDWR); });
                work(*theirs);
              })};
}

size_t receive_some(const File& socket, MutableBytes buffer) {
  return moved(TEMP_FAILURE_RETRY(::read(socket.get(), buffer.data(), buffer.size())));
}

void send_all(const File& socket, Bytes bytes) {
  while (!bytes.empty()) {
    bytes = bytes.subspan(
        moved(TEMP_FAILURE_RETRY(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL))));
  }
}

api::ByteSink::Client sink_into(kj::Own<kj::AsyncIoStream> stream, kj::Promise<void> outcome,
                                std::function<void()> on_end) {
  return kj::heap<StreamSink>(kj::mv(stream), kj::mv(outcome), std::move(on_end));
}

}  // namespace ramet
