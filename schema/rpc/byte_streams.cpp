#include "ramet/schema/rpc/byte_streams.h"

#include "ramet/schema/rpc/connection.h"
#include "ramet/schema/size.h"

namespace ramet {
namespace {

constexpr size_t kChunkBytes = 128 * kKiB;

using Piece = kj::ArrayPtr<const kj::byte>;

kj::Promise<void> send(api::ByteSink::Client& sink, Piece data) {
  auto request = sink.writeRequest(capnp::MessageSize{data.size() / sizeof(capnp::word) + 4, 0});
  request.setData(data);
  return request.send();
}

kj::Promise<void> pump_through(kj::AsyncInputStream& source, api::ByteSink::Client sink,
                               kj::ArrayPtr<kj::byte> buffer) {
  return source.tryRead(buffer.begin(), 1, buffer.size())
      .then([&source, sink, buffer](size_t size) mutable -> kj::Promise<void> {
        if (size == 0) {
          return kj::READY_NOW;
        }
        return send(sink, buffer.slice(0, size)).then([&source, sink, buffer]() mutable {
          return pump_through(source, sink, buffer);
        });
      });
}

kj::Promise<void> copy_through(kj::AsyncInputStream& source, kj::AsyncOutputStream& target,
                               kj::ArrayPtr<kj::byte> buffer) {
  return source.tryRead(buffer.begin(), 1, buffer.size()).then([&, buffer](size_t size) -> kj::Promise<void> {
    if (size == 0) {
      return kj::READY_NOW;
    }
    return target.write(buffer.begin(), size).then([&, buffer] {
      return copy_through(source, target, buffer);
    });
  });
}

struct FunctionSink final : api::ByteSink::Server {
  kj::Promise<void> write(WriteContext context) override {
    take(view(bytes_of(context.getParams().getData())));
    return kj::READY_NOW;
  }

  kj::Promise<void> end(EndContext /*context*/) override {
    finish();
    return kj::READY_NOW;
  }

  std::function<void(std::string_view)> take;
  std::function<void()> finish;
};

class PipeSink final : public CancellableServer<api::ByteSink> {
 public:
  explicit PipeSink(kj::Own<kj::AsyncOutputStream> pipe) : pipe_(kj::mv(pipe)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    const auto data = context.getParams().getData();
    return pipe_.get() == nullptr ? kj::READY_NOW : pipe_->write(data.begin(), data.size());
  }

  kj::Promise<void> end(EndContext /*context*/) override {
    pipe_ = nullptr;
    return kj::READY_NOW;
  }

  kj::Own<kj::AsyncOutputStream> pipe_;
};

}  // namespace

api::ByteSink::Client sink_to(std::function<void(std::string_view)> take, std::function<void()> finish) {
  auto sink = kj::heap<FunctionSink>();
  sink->take = std::move(take);
  sink->finish = std::move(finish);
  return kj::mv(sink);
}

kj::Promise<void> end_sink(api::ByteSink::Client sink) {
  auto ended = done(sink.endRequest().send());
  return ended.attach(kj::mv(sink));
}

kj::Promise<void> pump(kj::AsyncInputStream& source, api::ByteSink::Client sink) {
  auto buffer = kj::heapArray<kj::byte>(kChunkBytes);
  auto pumped = pump_through(source, kj::mv(sink), buffer);
  return pumped.attach(kj::mv(buffer));
}

kj::Promise<void> pump_and_end(kj::AsyncInputStream& source, api::ByteSink::Client sink) {
  return pump(source, sink).then([sink]() mutable { return end_sink(sink); });
}

kj::Promise<void> copy_stream(kj::AsyncInputStream& source, kj::AsyncOutputStream& target) {
  auto buffer = kj::heapArray<kj::byte>(kChunkBytes);
  auto copied = copy_through(source, target, buffer);
  return copied.attach(kj::mv(buffer));
}

kj::Promise<void> join_streams(kj::AsyncIoStream& left, kj::AsyncIoStream& right,
                               std::function<kj::Promise<void>()> patience) {
  auto there = copy_stream(left, right).then([&right] { right.shutdownWrite(); }).fork();
  auto back = copy_stream(right, left).then([&left] { left.shutdownWrite(); }).fork();
  const auto in_order = [](kj::ForkedPromise<void>& first, kj::ForkedPromise<void>& second) {
    return first.addBranch().then([rest = second.addBranch()]() mutable { return kj::mv(rest); });
  };
  return in_order(there, back)
      .exclusiveJoin(in_order(back, there))
      .exclusiveJoin(there.addBranch().then(std::move(patience)));
}

SinkStream::SinkStream() : outcome_(kj::Promise<void>(kj::READY_NOW).fork()) {
  auto pipe = kj::newOneWayPipe();
  received_ = kj::mv(pipe.in);
  ours_ = kj::heap<PipeSink>(kj::mv(pipe.out));
}

void SinkStream::join(api::ByteSink::Client theirs, kj::Promise<void> outcome) {
  theirs_ = kj::mv(theirs);
  outcome_ = outcome.fork();
}

kj::Promise<size_t> SinkStream::tryRead(void* buffer, size_t min_bytes, size_t max_bytes) {
  auto read = received_->tryRead(buffer, min_bytes, max_bytes).then([this, min_bytes](size_t size) {
    // Only the outcome tells an end from a break.
    return size >= min_bytes ? size : outcome_.addBranch().then([size] { return size; });
  });
  return read.exclusiveJoin(outcome_.addBranch().then([] { return kj::Promise<size_t>(kj::NEVER_DONE); }));
}

kj::Promise<void> SinkStream::write(const void* buffer, size_t size) {
  const Piece data(static_cast<const kj::byte*>(buffer), size);
  if (size <= kChunkBytes) {
    return send(theirs_, data);
  }
  return send(theirs_, data.slice(0, kChunkBytes)).then([this, rest = data.slice(kChunkBytes, size)] {
    return write(rest.begin(), rest.size());
  });
}

kj::Promise<void> SinkStream::write(kj::ArrayPtr<const Piece> pieces) {
  // Each call is a round trip, so small pieces go together.
  kj::Vector<kj::byte> joined;
  for (const Piece piece : pieces) {
    joined.addAll(piece);
  }
  auto written = write(joined.begin(), joined.size());
  return written.attach(kj::mv(joined));
}

void SinkStream::shutdownWrite() {
  ending_ = end_sink(theirs_).eagerlyEvaluate([](kj::Exception&& /*reads_will_tell*/) {});
}

}  // namespace ramet
