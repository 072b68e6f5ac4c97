// Reads one HTTP/1 message after another from a stream, for the gateway.
//
// KJ parses the fields and the chunks. Its server and client won't do here: they know only some methods, take
// no interim answer, and upgrade to nothing but a WebSocket. What isn't HTTP, or ends too soon, is
// `invalidArgument`.
#pragma once

#include <kj/compat/http.h>

#include <optional>

#include "ramet/api/gateway/http_head.h"
#include "ramet/schema/message.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/size.h"

namespace ramet {

class HttpReader final : private kj::AsyncInputStream {
 public:
  static constexpr size_t kMaxHeadBytes = 63 * kKiB;

  enum class Side { kRequests, kAnswers };

  HttpReader(kj::AsyncInputStream& stream, Side side) : stream_(stream), side_(side) {}

  // Begins the next message. Yields nothing if the stream has ended before it. No message may follow one that
  // is chunked, since KJ may have read beyond its end.
  Async<std::optional<HttpHead>> read_head(bool answers_head_request = false);

  // The next piece, which lasts until the next call. An empty one is the end.
  Async<Bytes> read_body();

  [[nodiscard]] bool is_chunked() const { return is_chunked_; }
  [[nodiscard]] bool has_length() const { return left_bytes_.has_value(); }
  [[nodiscard]] bool is_done() const { return left_bytes_ == 0; }

  // After a message. Resolves if the stream ends before it has another.
  Async<void> when_hung_up();

  // What has been read beyond the message.
  [[nodiscard]] std::string_view surplus() const { return std::string_view(buffer_).substr(taken_bytes_); }

 private:
  // For KJ's reader of chunks.
  kj::Promise<size_t> tryRead(void* target, size_t min_bytes, size_t max_bytes) override;

  void parse_first_line(std::string_view line, HttpHead& head) const;
  void parse_fields(std::string text, HttpHead& head) const;
  void find_length(const HttpHead& head, bool answers_head_request);
  std::string_view take(size_t max_bytes);
  kj::Promise<bool> fill();
  [[noreturn]] void refuse(std::string_view cause) const;

  kj::AsyncInputStream& stream_;
  Side side_;
  std::string buffer_;
  size_t taken_bytes_ = 0;
  std::string piece_;
  std::optional<uint64_t> left_bytes_;
  bool is_chunked_ = false;
  kj::Own<kj::HttpInputStream> decoder_;
  kj::Own<kj::AsyncInputStream> chunks_;
};

}  // namespace ramet
