#include "ramet/schema/rpc/gathering_stream.h"

#include <capnp/rpc.capnp.h>
#include <capnp/serialize.h>

#include <utility>

#include "ramet/schema/size.h"

namespace ramet {
namespace {

constexpr size_t kMaxKeptBytes = 8 * kKiB;

using Piece = kj::ArrayPtr<const kj::byte>;

// Of whole messages.
bool are_all_finishes(Piece messages) {
  auto rest = kj::arrayPtr(reinterpret_cast<const capnp::word*>(messages.begin()),
                           reinterpret_cast<const capnp::word*>(messages.end()));
  while (rest.size() > 0) {
    capnp::FlatArrayMessageReader message(rest);
    if (!message.getRoot<capnp::rpc::Message>().isFinish()) {
      return false;
    }
    rest = {message.getEnd(), rest.end()};
  }
  return true;
}

class GatheringStream final : public kj::AsyncIoStream {
 public:
  explicit GatheringStream(kj::Own<kj::AsyncIoStream> inner)
      : inner_(kj::mv(inner)), flushed_(kj::Promise<void>(kj::READY_NOW).fork()) {}

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override {
    return inner_->tryRead(buffer, min_bytes, max_bytes);
  }

  kj::Promise<void> write(const void* buffer, size_t size) override {
    auto pieces = kj::heapArray({Piece(static_cast<const kj::byte*>(buffer), size)});
    auto written = write(pieces);
    return written.attach(kj::mv(pieces));
  }

  kj::Promise<void> write(kj::ArrayPtr<const Piece> pieces) override {
    size_t size = kept_.size();
    for (const Piece piece : pieces) {
      size += piece.size();
    }
    if (size > kMaxKeptBytes || phase_ == Phase::kWriting) {
      return flush_all().then([this, pieces] { return inner_->write(pieces); });
    }
    for (const Piece piece : pieces) {
      kept_.addAll(piece);
    }
    if (std::exchange(phase_, Phase::kGathering) == Phase::kIdle) {
      flushed_ = kj::evalLast([this] {
                   phase_ = Phase::kIdle;
                   return are_all_finishes(kept_) ? kj::READY_NOW : flush();
                 }).fork();
    }
    return kj::READY_NOW;
  }

  kj::Promise<void> whenWriteDisconnected() override { return inner_->whenWriteDisconnected(); }

  void shutdownWrite() override {
    flushed_ = flush_all().then([this] { inner_->shutdownWrite(); }).fork();
  }

 private:
  enum class Phase { kIdle, kGathering, kWriting };

  kj::Promise<void> flush_all() {
    return flushed_.addBranch().then([this] { return kept_.empty() ? kj::READY_NOW : flush(); });
  }

  kj::Promise<void> flush() {
    phase_ = Phase::kWriting;
    return inner_->write(kept_.begin(), kept_.size()).then([this] {
      kept_.clear();
      phase_ = Phase::kIdle;
    });
  }

  kj::Own<kj::AsyncIoStream> inner_;
  kj::Vector<kj::byte> kept_;
  Phase phase_ = Phase::kIdle;
  kj::ForkedPromise<void> flushed_;
};

}  // namespace

kj::Own<kj::AsyncIoStream> gather_writes(kj::Own<kj::AsyncIoStream> stream) {
  return kj::heap<GatheringStream>(kj::mv(stream));
}

}  // namespace ramet
