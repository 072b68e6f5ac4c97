// Writes a log on a thread of its own. A line is normally in the file when log() returns, so a crash loses
// none. But once the disk has kept one waiting, nobody waits for it until the backlog is written.
#pragma once

#include <spdlog/details/log_msg_buffer.h>
#include <spdlog/sinks/sink.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace ramet {

class BackgroundSink final : public spdlog::sinks::sink {
 public:
  explicit BackgroundSink(spdlog::sink_ptr target);

  void log(const spdlog::details::log_msg& entry) override;
  void flush() override {}
  void set_pattern(const std::string& pattern) override { target_->set_pattern(pattern); }
  void set_formatter(std::unique_ptr<spdlog::formatter> formatter) override {
    target_->set_formatter(std::move(formatter));
  }

 private:
  void write_backlog(const std::stop_token& stop);

  spdlog::sink_ptr target_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<spdlog::details::log_msg_buffer> backlog_;  // The first is being written.
  size_t backlog_bytes_ = 0;
  bool is_behind_ = false;
  std::jthread thread_;
};

}  // namespace ramet
