// What steps print. No reader holds them up: one that falls behind misses what is no longer kept.
#pragma once

#include "ramet/schema/rpc/async.h"
#include "ramet/schema/rpc/condition.h"
#include "ramet/schema/size.h"

namespace ramet {

class StepLog : public std::enable_shared_from_this<StepLog> {
 public:
  static constexpr size_t kKeptBytes = kMiB;

  // Output after this is the step's.
  void begin_step(std::string_view heading);
  void append(std::string_view text);
  void close();

  api::ByteSink::Client sink();

  // The end of this step's output, fit for a message.
  [[nodiscard]] std::string last_words() const;

  // Sends all up to the log's close, and doesn't end the sink.
  Async<void> follow(api::ByteSink::Client reader);

 private:
  [[nodiscard]] std::string_view from(uint64_t offset) const;

  std::string kept_;
  uint64_t dropped_bytes_ = 0;
  uint64_t step_offset_ = 0;
  bool closed_ = false;
  Condition changed_;
};

}  // namespace ramet
