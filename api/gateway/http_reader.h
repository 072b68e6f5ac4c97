// Reads one HTTP/1 message after another from a stream, for the gateway.
//
// KJ parses the fields. Its server and client won't do for a proxy: they know only some methods, take no
// interim answer or chunk extension, and upgrade to nothing but a WebSocket. What isn't HTTP, or ends too
// soon, is `invalidArgument`.
#pragma once

#include <kj/compat/http.h>

#include <optional>

#include "ramet/api/gateway/http_head.h"
#include "ramet/schema/message.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/size.h"

namespace ramet {

class HttpReader {
 public:
  static constexpr size_t kMaxHeadBytes = 63 * kKiB;
  static constexpr size_t kMaxFields = 256;  // KJ copies the values so far for each repeat of a field.

  enum class Side { kRequests, kAnswers };

  HttpReader(kj::AsyncInputStream& stream, Side side) : stream_(stream), side_(side) {}

  // Begins the next message. Yields nothing if the stream has ended before it.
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
  // Up to the next `end`, which is taken too. It lasts until the next read. CR and LF must come as a pair, or
  // else a proxy in front might see other lines.
  Async<std::string_view> read_until(std::string_view end, const char* part);
  Async<void> begin_chunk();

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
  std::optional<uint64_t> left_bytes_;
  bool is_chunked_ = false;
  std::optional<uint64_t> chunk_left_bytes_;  // Nothing before the first chunk.
};

}  // namespace ramet
