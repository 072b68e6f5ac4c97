#include "ramet/api/gateway/http_reader.h"

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>

namespace ramet {
namespace {

constexpr size_t kPieceBytes = 64 * kKiB;
constexpr std::string_view kLineEnd = "\r\n";
constexpr std::string_view kHeadEnd = "\r\n\r\n";

const kj::HttpHeaderTable& known_fields() {
  static const kj::HttpHeaderTable kTable;
  return kTable;
}

template <typename Number>
bool parse_number(std::string_view text, Number& number) {
  const auto parsed = std::from_chars(text.begin(), text.end(), number);
  return parsed.ec == std::errc() && parsed.ptr == text.end();
}

}  // namespace

Async<std::optional<HttpHead>> HttpReader::read_head(bool answers_head_request) {
  size_t searched = 0;
  while (surplus().find(kHeadEnd, searched) == std::string_view::npos && surplus().size() < kMaxHeadBytes) {
    searched = surplus().size() - std::min(surplus().size(), kHeadEnd.size());
    if (const bool has_more = co_await fill(); !has_more) {
      if (surplus().empty()) {
        co_return std::nullopt;
      }
      refuse("it ends within its head");
    }
  }
  const size_t end = surplus().substr(0, kMaxHeadBytes).find(kHeadEnd);
  if (end == std::string_view::npos) {
    refuse("its head has more than " + format_bytes(kMaxHeadBytes));
  }
  const std::string_view text = take(end + kHeadEnd.size());
  HttpHead head;
  parse_first_line(text.substr(0, text.find(kLineEnd)), head);
  parse_fields(std::string(text.substr(text.find(kLineEnd) + kLineEnd.size())), head);
  find_length(head, answers_head_request);
  co_return head;
}

void HttpReader::parse_first_line(std::string_view line, HttpHead& head) const {
  bool is_valid = std::ranges::none_of(line, [](unsigned char letter) { return std::iscntrl(letter) != 0; });
  std::string_view version;
  if (side_ == Side::kRequests) {
    head.method = take_field(line, ' ');
    head.target = take_field(line, ' ');
    version = line;
    is_valid &= !head.method.empty() && !head.target.empty();
  } else {
    version = take_field(line, ' ');
    is_valid &= parse_number(take_field(line, ' '), head.status) && head.status >= 100 && head.status <= 999;
    head.reason = line;
  }
  head.is_http_1_0 = version == "HTTP/1.0";
  if (!is_valid || (!head.is_http_1_0 && version != "HTTP/1.1")) {
    refuse("its first line is malformed");
  }
}

// KJ joins with commas the values of a repeated field that it knows, such as Host or Content-Length.
void HttpReader::parse_fields(std::string text, HttpHead& head) const {
  kj::HttpHeaders fields(known_fields());
  if (text != kLineEnd && !fields.tryParse(kj::arrayPtr(text.data(), text.size()))) {
    refuse("one of its fields is malformed");
  }
  fields.forEach([&](kj::StringPtr name, kj::StringPtr value) {
    head.add(name.cStr(), boost::trim_copy(std::string(value.cStr())));
  });
}

void HttpReader::find_length(const HttpHead& head, bool answers_head_request) {
  const bool is_answer = side_ == Side::kAnswers;
  const bool is_encoded = head.has("Transfer-Encoding");
  is_chunked_ = false;
  left_bytes_ = 0;
  if (is_answer && (answers_head_request || head.status < 200 || head.status == 204 || head.status == 304)) {
    return;
  }
  if (head.has("Content-Length")) {
    if (is_encoded || !parse_number(head["Content-Length"], *left_bytes_)) {
      refuse("its length is unclear");
    }
  } else if (is_encoded || is_answer) {
    if (is_encoded && !boost::iequals(head["Transfer-Encoding"], "chunked")) {
      refuse("its transfer encoding is not \"chunked\"");
    }
    is_chunked_ = is_encoded;
    left_bytes_.reset();
  }
}

Async<Bytes> HttpReader::read_body() {
  if (is_chunked_) {
    try {
      // KJ reads chunks only behind a head of its own.
      if (decoder_.get() == nullptr) {
        buffer_.insert(taken_bytes_, "Transfer-Encoding: chunked\r\n\r\n");
        decoder_ = kj::newHttpInputStream(*this, known_fields());
        auto message = co_await decoder_->readMessage();
        chunks_ = kj::mv(message.body);
      }
      piece_.resize(kPieceBytes);
      const size_t size = co_await chunks_->tryRead(piece_.data(), 1, piece_.size());
      co_return bytes_of(std::string_view(piece_).substr(0, size));
    } catch (const kj::Exception& exception) {
      if (is_ours(exception) || exception.getType() == kj::Exception::Type::DISCONNECTED) {
        throw;
      }
      refuse("one of its chunks is malformed");
    }
  }
  if (surplus().empty() && !is_done()) {
    if (const bool has_more = co_await fill(); !has_more && has_length()) {
      refuse("it ends within its body");
    }
  }
  const std::string_view piece = take(left_bytes_.value_or(kPieceBytes));
  if (left_bytes_) {
    *left_bytes_ -= piece.size();
  }
  co_return bytes_of(piece);
}

Async<void> HttpReader::when_hung_up() {
  while (is_chunked_ || surplus().empty()) {
    take(surplus().size());
    if (const bool has_more = co_await fill(); !has_more) {
      co_return;
    }
  }
  co_await kj::Promise<void>(kj::NEVER_DONE);
}

kj::Promise<size_t> HttpReader::tryRead(void* target, size_t min_bytes, size_t max_bytes) {
  if (surplus().size() >= min_bytes) {
    return take(max_bytes).copy(static_cast<char*>(target), max_bytes);
  }
  return fill().then([=, this](bool has_more) {
    if (!has_more) {
      refuse("it ends within its body");
    }
    return tryRead(target, min_bytes, max_bytes);
  });
}

std::string_view HttpReader::take(size_t max_bytes) {
  const std::string_view taken = surplus().substr(0, max_bytes);
  taken_bytes_ += taken.size();
  return taken;
}

// The buffer changes only when the bytes have come, so the promise may be dropped.
kj::Promise<bool> HttpReader::fill() {
  auto room = kj::heapArray<char>(kPieceBytes);
  auto reading = stream_.tryRead(room.begin(), 1, room.size());
  return reading.then([this, room = kj::mv(room)](size_t size) {
    buffer_.erase(0, std::exchange(taken_bytes_, 0));
    buffer_.append(room.begin(), size);
    return size > 0;
  });
}

void HttpReader::refuse(std::string_view cause) const {
  fail(ErrorCode::INVALID_ARGUMENT, "the ", side_ == Side::kRequests ? "request" : "answer",
       " is not valid HTTP/1: ", cause);
}

}  // namespace ramet
