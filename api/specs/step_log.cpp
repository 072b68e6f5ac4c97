#include "ramet/api/specs/step_log.h"

#include <algorithm>

#include "ramet/schema/message.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

constexpr size_t kLastWordsBytes = 4 * kKiB;
constexpr size_t kChunkBytes = 64 * kKiB;

}  // namespace

void StepLog::begin_step(std::string_view heading) {
  append(concat(kept_.empty() || kept_.ends_with('\n') ? "" : "\n", heading, "\n"));
  step_offset_ = dropped_bytes_ + kept_.size();
}

void StepLog::append(std::string_view text) {
  if (kept_.append(text).size() > 2 * kKeptBytes) {
    dropped_bytes_ += kept_.size() - kKeptBytes;
    kept_.erase(0, kept_.size() - kKeptBytes);
  }
  changed_.notify();
}

void StepLog::close() {
  closed_ = true;
  append(kept_.empty() || kept_.ends_with('\n') ? "" : "\n");
}

api::ByteSink::Client StepLog::sink() {
  return sink_to([log = shared_from_this()](std::string_view data) { log->append(data); });
}

std::string_view StepLog::from(uint64_t offset) const {
  return std::string_view(kept_).substr(std::max(offset, dropped_bytes_) - dropped_bytes_);
}

std::string StepLog::last_words() const {
  const std::string_view output = from(step_offset_);
  std::string words(output.substr(output.size() - std::min(output.size(), kLastWordsBytes)));
  std::erase(words, '\r');
  std::ranges::replace_if(
      words, [](unsigned char byte) { return std::iscntrl(byte) != 0 && byte != '\n' && byte != '\t'; }, '?');
  words.erase(words.find_last_not_of('\n') + 1);
  return words;
}

Async<void> StepLog::follow(api::ByteSink::Client reader) {
  const auto alive = shared_from_this();
  for (uint64_t offset = 0; !closed_ || !from(offset).empty();) {
    const std::string_view piece = from(offset).substr(0, kChunkBytes);
    if (piece.empty()) {
      co_await changed_.wait();
      continue;
    }
    const std::string gap =
        offset < dropped_bytes_ ? concat("\n[", dropped_bytes_ - offset, " bytes were skipped]\n") : "";
    offset = std::max(offset, dropped_bytes_) + piece.size();
    auto request = reader.writeRequest();
    request.setData(data_of(bytes_of(std::string_view(concat(gap, piece)))));
    co_await request.send();
  }
}

}  // namespace ramet
