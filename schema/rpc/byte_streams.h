// Between KJ's streams and the API's ByteSinks. Each side goes at the other's pace.
#pragma once

#include <kj/async-io.h>

#include <functional>

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"

namespace ramet {

// A sink for a reader that never waits. The bytes last until `take` returns.
api::ByteSink::Client sink_to(
    std::function<void(std::string_view)> take, std::function<void()> finish = [] {});

// Holds on to the sink until it has answered: dropping it would cancel the writes that are under way.
kj::Promise<void> end_sink(api::ByteSink::Client sink);

// Sends all that `source` yields, and doesn't end the sink.
kj::Promise<void> pump(kj::AsyncInputStream& source, api::ByteSink::Client sink);

// The same, and then ends it.
kj::Promise<void> pump_and_end(kj::AsyncInputStream& source, api::ByteSink::Client sink);

// Like KJ's pumpTo(), in larger pieces.
kj::Promise<void> copy_stream(kj::AsyncInputStream& source, kj::AsyncOutputStream& target);

// Copies each way until its end, which it passes on. Fails as soon as either way does. After the end of
// `left`, it waits no longer than what `patience` returns.
kj::Promise<void> join_streams(
    kj::AsyncIoStream& left, kj::AsyncIoStream& right,
    std::function<kj::Promise<void>()> patience = [] { return kj::NEVER_DONE; });

// A stream made of two sinks: the peer's, to write to, and ours, whose bytes are read.
class SinkStream final : public kj::AsyncIoStream {
 public:
  SinkStream();

  // For the peer. If it drops this before its end, the stream ends all the same.
  api::ByteSink::Client take_sink() { return kj::mv(ours_); }

  // Before the first write. Reads fail once `outcome` has.
  void join(api::ByteSink::Client theirs, kj::Promise<void> outcome);

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override;
  kj::Promise<void> write(const void* buffer, size_t size) override;
  kj::Promise<void> write(kj::ArrayPtr<const kj::ArrayPtr<const kj::byte>> pieces) override;
  kj::Promise<void> whenWriteDisconnected() override { return kj::NEVER_DONE; }
  void shutdownWrite() override;

 private:
  kj::Own<kj::AsyncInputStream> received_;
  api::ByteSink::Client ours_ = nullptr;
  api::ByteSink::Client theirs_ = nullptr;
  kj::ForkedPromise<void> outcome_;
  kj::Promise<void> ending_ = nullptr;
};

}  // namespace ramet
