#include "ramet/vmm/guest/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::guest {

class Output::Source {
 public:
  Source(kj::AsyncIoContext& io, File pipe)
      : timer_(io.provider->getTimer()),
        pipe_(std::move(pipe)),
        observer_(io.unixEventPort, pipe_.get(), kj::UnixEventPort::FdObserver::OBSERVE_READ) {
    pipe_.set_nonblocking();
  }

  // Reads once. The promise says when to call again, and is absent at the pipe's end.
  template <typename Consumer>
  kj::Maybe<kj::Promise<void>> step(const Consumer& consume) {
    std::array<uint8_t, 64 * kKiB> buffer;
    const ssize_t count = ::read(pipe_.get(), buffer.data(), buffer.size());
    if (count < 0 && errno == EAGAIN) {
      return observer_.whenBecomesReadable();
    }
    if (count <= 0) {
      return nullptr;
    }
    consume(Bytes(buffer).first(count));
    // Unlike evalLater(), a timer lets the loop poll, so an endless writer starves nobody.
    return timer_.afterDelay(0 * kj::SECONDS);
  }

  std::vector<uint8_t> take_waiting() {
    int waiting = 0;
    check(::ioctl(pipe_.get(), FIONREAD, &waiting), "look into a pipe");
    // A terminal doesn't count what is still on its way.
    const size_t limit = std::max<size_t>(waiting, 128 * kKiB);
    std::vector<uint8_t> bytes;
    std::array<uint8_t, kPageBytes> buffer;
    for (ssize_t count = 1; count > 0 && bytes.size() < limit;) {
      count = ::read(pipe_.get(), buffer.data(), buffer.size());
      bytes.insert(bytes.end(), buffer.begin(), buffer.begin() + std::max<ssize_t>(count, 0));
    }
    return bytes;
  }

  kj::Promise<void> discard() {
    KJ_IF_MAYBE (again, step([](Bytes /*unwanted*/) {})) {
      return again->then([this] { return discard(); });
    }
    return kj::READY_NOW;
  }

 private:
  kj::Timer& timer_;
  File pipe_;
  kj::UnixEventPort::FdObserver observer_;
};

Output::Output(kj::AsyncIoContext& io, File pipe)
    : source_(kj::heap<Source>(io, std::move(pipe))), pump_(pump().eagerlyEvaluate(nullptr)) {}

Output::~Output() = default;

kj::Promise<void> Output::pump() {
  if (!detached_ && kept_.size() >= kKeptBytes) {
    return shrank_.wait().then([this] { return pump(); });
  }
  KJ_IF_MAYBE (again, source_->step([this](Bytes bytes) { keep(bytes); })) {
    return again->then([this] { return pump(); });
  }
  ended_ = true;
  grew_.notify();
  return kj::READY_NOW;
}

void Output::keep(Bytes bytes) {
  kept_.insert(kept_.end(), bytes.begin(), bytes.end());
  if (detached_ && kept_.size() > 2 * kKeptBytes) {
    lost_bytes_ += kept_.size() - kKeptBytes;
    drop_front(kept_.size() - kKeptBytes);
  }
  grew_.notify();
}

void Output::drop_front(size_t count) {
  if (dropped_) {
    dropped_->insert(dropped_->end(), kept_.begin(), kept_.begin() + static_cast<ptrdiff_t>(count));
    if (dropped_->size() > 2 * kKeptBytes) {
      dropped_->erase(dropped_->begin(), dropped_->end() - kKeptBytes);
    }
  }
  kept_.erase(kept_.begin(), kept_.begin() + static_cast<ptrdiff_t>(count));
  front_offset_ += count;
  shrank_.notify();
}

kj::Promise<void> Output::wait_beyond(uint64_t offset) {
  if (offset > front_offset_ + kept_.size()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the command has not written ", offset, " bytes");
  }
  if (offset > front_offset_) {
    lost_bytes_ = 0;
    drop_front(offset - front_offset_);
  }
  if (!kept_.empty() || ended_) {
    return kj::READY_NOW;
  }
  return grew_.wait().then([this, offset] { return wait_beyond(offset); });
}

Bytes Output::front() const {
  return Bytes(kept_).first(std::min<size_t>(kept_.size(), agent::MAX_CHUNK_BYTES));
}

void Output::set_detached(bool detached) {
  detached_ = detached;
  if (detached && !dropped_) {
    dropped_.emplace();
  }
  shrank_.notify();
}

void Output::rewind() {
  if (dropped_) {
    const size_t count = std::min(dropped_->size(), kKeptBytes - std::min(kKeptBytes, kept_.size()));
    kept_.insert(kept_.begin(), dropped_->end() - static_cast<ptrdiff_t>(count), dropped_->end());
    dropped_.emplace();
    front_offset_ -= count;
    lost_bytes_ = front_offset_;
  }
}

kj::Promise<void> Output::finish() {
  pump_ = nullptr;
  keep(source_->take_waiting());
  ended_ = true;
  auto discarding = source_->discard();
  return discarding.attach(kj::mv(source_));
}

}  // namespace ramet::guest
