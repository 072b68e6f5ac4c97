#pragma once

#include <kj/async-io.h>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <optional>

#include "ramet/schema/error.h"
#include "ramet/schema/message.h"
#include "ramet/schema/size.h"

namespace ramet {

namespace http = boost::beast::http;

// Reads one HTTP/1 message after another from a stream, with Beast's parser. What isn't HTTP, or ends too
// soon, gives `invalidArgument`.
template <bool kIsRequest>
class HttpReader {
 public:
  using Parser = http::parser<kIsRequest, http::buffer_body>;

  static constexpr size_t kMaxHeadBytes = 63 * kKiB;  // Beast can't hold a field of 64 KiB.

  explicit HttpReader(kj::AsyncInputStream& stream) : stream_(stream) {}

  Parser& parser() { return *parser_; }

  // Begins the next message, and returns false if the stream has ended before it.
  kj::Promise<bool> read_head(bool answers_head_request = false) {
    parser_.emplace();
    parser_->header_limit(kMaxHeadBytes);
    parser_->body_limit(UINT64_MAX);
    parser_->skip(answers_head_request);
    return continue_head();
  }

  // The next piece, which lasts until the next call. An empty one is the end.
  kj::Promise<Bytes> read_body() {
    piece_.resize(kPieceBytes);
    auto& body = parser_->get().body();
    body.data = piece_.data();
    body.size = piece_.size();
    while (!parser_->is_done() && body.size > 0 && parse()) {
    }
    if (parser_->is_done() || body.size < piece_.size()) {
      return Bytes(piece_).first(piece_.size() - body.size);
    }
    return fill().then([this](bool has_more) {
      if (!has_more) {
        end_message();
      }
      return read_body();
    });
  }

  // Resolves if the stream ends before it has anything more.
  kj::Promise<void> when_hung_up() {
    auto filled = buffer_.size() > 0 ? true : fill();
    return filled.then([](bool has_more) -> kj::Promise<void> {
      return has_more ? kj::Promise<void>(kj::NEVER_DONE) : kj::READY_NOW;
    });
  }

  // What has been read beyond the message.
  [[nodiscard]] Bytes surplus() const {
    return {static_cast<const uint8_t*>(buffer_.data().data()), buffer_.size()};
  }

 private:
  static constexpr size_t kPieceBytes = 64 * kKiB;

  kj::Promise<bool> continue_head() {
    while (!parser_->is_header_done() && parse()) {
    }
    if (parser_->is_header_done()) {
      return true;
    }
    return fill().then([this](bool has_more) -> kj::Promise<bool> {
      if (!has_more && parser_->got_some()) {
        end_message();
      }
      return has_more ? continue_head() : false;
    });
  }

  // Returns whether it got any further.
  bool parse() {
    if (buffer_.size() == 0) {
      return false;
    }
    boost::beast::error_code error;
    const size_t used = parser_->put(buffer_.data(), error);
    buffer_.consume(used);
    if (error == http::error::need_more && buffer_.size() > kMaxHeadBytes) {
      error = http::error::header_limit;
    }
    if (error != http::error::need_more && error != http::error::need_buffer) {
      require_ok(error);
    }
    return used > 0;
  }

  void end_message() {
    boost::beast::error_code error;
    parser_->put_eof(error);
    require_ok(error);
  }

  static void require_ok(const boost::beast::error_code& error) {
    if (error) {
      fail(ErrorCode::INVALID_ARGUMENT, "the ", kIsRequest ? "request" : "answer",
           " is not valid HTTP/1: ", error.message());
    }
  }

  kj::Promise<bool> fill() {
    const auto room = buffer_.prepare(kPieceBytes);
    return stream_.tryRead(room.data(), 1, room.size()).then([this](size_t size) {
      buffer_.commit(size);
      return size > 0;
    });
  }

  kj::AsyncInputStream& stream_;
  boost::beast::flat_buffer buffer_;
  std::optional<Parser> parser_;
  std::vector<uint8_t> piece_;
};

}  // namespace ramet
