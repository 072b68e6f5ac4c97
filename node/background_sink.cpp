#include "ramet/node/background_sink.h"

#include "ramet/actors/core/io_thread.h"
#include "ramet/schema/size.h"

namespace ramet {
namespace {

constexpr std::chrono::milliseconds kPatience{100};
constexpr size_t kMaxBacklogBytes = 32 * kMiB;  // Lines beyond this are lost.

size_t size_of(const spdlog::details::log_msg& entry) {
  return sizeof(spdlog::details::log_msg_buffer) + entry.payload.size();
}

}  // namespace

BackgroundSink::BackgroundSink(spdlog::sink_ptr target)
    : target_(std::move(target)), thread_([this](const std::stop_token& stop) { write_backlog(stop); }) {}

void BackgroundSink::log(const spdlog::details::log_msg& entry) {
  std::unique_lock lock(mutex_);
  if (backlog_bytes_ >= kMaxBacklogBytes) {
    return;
  }
  backlog_.emplace_back(entry);
  backlog_bytes_ += size_of(entry);
  changed_.notify_all();
  is_behind_ = is_behind_ || !changed_.wait_for(lock, kPatience, [this] { return backlog_.empty(); });
}

void BackgroundSink::write_backlog(const std::stop_token& stop) {
  block_signals();
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !backlog_.empty(); })) {
    const spdlog::details::log_msg& entry = backlog_.front();
    lock.unlock();
    try {
      target_->log(entry);
      target_->flush();
    } catch (const spdlog::spdlog_ex&) {
      // The disk is full or broken, and this is where that would be said.
    }
    lock.lock();
    backlog_bytes_ -= size_of(entry);
    backlog_.pop_front();
    is_behind_ = is_behind_ && !backlog_.empty();
    changed_.notify_all();
  }
}

}  // namespace ramet
