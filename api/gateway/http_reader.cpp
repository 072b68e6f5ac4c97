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

bool has_lone_line_break(std::string_view text) {
  for (size_t at = 0; (at = text.find_first_of(kLineEnd, at)) != std::string_view::npos;
       at += kLineEnd.size()) {
    if (!text.substr(at).starts_with(kLineEnd)) {
      return true;
    }
  }
  return false;
}

template <typename Number>
bool parse_number(std::string_view text, Number& number, int base = 10) {
  const auto parsed = std::from_chars(text.begin(), text.end(), number, base);
  return parsed.ec == std::errc() && parsed.ptr == text.end();
}

}  // namespace

Async<std::string_view> HttpReader::read_until(std::string_view end, const char* part) {
  for (size_t searched = 0;;) {
    if (const size_t found = surplus().substr(0, kMaxHeadBytes).find(end, searched);
        found != std::string_view::npos) {
      if (has_lone_line_break(surplus().substr(0, found))) {
        refuse(concat(part, " has a CR or an LF by itself"));
      }
      co_return take(found + end.size());
    }
    if (surplus().size() >= kMaxHeadBytes) {
      refuse(concat(part, " has more than ", format_bytes(kMaxHeadBytes)));
    }
    searched = surplus().size() - std::min(surplus().size(), end.size());
    if (const bool has_more = co_await fill(); !has_more) {
      refuse(concat("it ends within ", part));
    }
  }
}

Async<std::optional<HttpHead>> HttpReader::read_head(bool answers_head_request) {
  if (surplus().empty()) {
    if (const bool has_more = co_await fill(); !has_more) {
      co_return std::nullopt;
    }
  }
  // Such a client would wait for an answer, and never end its head.
  if (constexpr char kTlsHandshake = 0x16; surplus().front() == kTlsHandshake) {
    refuse("it is TLS, and this port speaks plain HTTP");
  }
  const std::string_view text = co_await read_until(kHeadEnd, "its head");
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
  size_t count = 0;
  for (std::string_view rest = text; rest != kLineEnd; ++count) {
    std::string_view line = take_field(rest, '\n');
    // KJ would take a folded line, and a space before the colon.
    if (take_field(line, ':').find_first_of(" \t") != std::string_view::npos) {
      refuse("one of its fields is malformed");
    }
  }
  if (count > kMaxFields) {
    refuse(concat("it has more than ", kMaxFields, " fields"));
  }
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
  chunk_left_bytes_.reset();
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

// Extensions and trailers are dropped, as RFC 9112 allows.
Async<void> HttpReader::begin_chunk() {
  constexpr const char* kPart = "a line between its chunks";
  if (chunk_left_bytes_) {
    if (const std::string_view rest = co_await read_until(kLineEnd, kPart); rest != kLineEnd) {
      refuse("one of its chunks is longer than it says");
    }
  }
  const std::string_view line = co_await read_until(kLineEnd, kPart);
  const std::string size = boost::trim_right_copy(std::string(line.substr(0, line.find(';'))));
  if (!parse_number(size, chunk_left_bytes_.emplace(), 16)) {
    refuse("one of its chunks is malformed");
  }
  for (size_t trailer_bytes = 0; chunk_left_bytes_ == 0 && !is_done();) {
    const std::string_view trailer = co_await read_until(kLineEnd, kPart);
    trailer_bytes += trailer.size();
    if (trailer == kLineEnd) {
      left_bytes_ = 0;
    } else if (trailer_bytes > kMaxHeadBytes) {
      refuse("its trailers have more than " + format_bytes(kMaxHeadBytes));
    }
  }
}

Async<Bytes> HttpReader::read_body() {
  if (is_chunked_ && !is_done() && chunk_left_bytes_.value_or(0) == 0) {
    co_await begin_chunk();
  }
  std::optional<uint64_t>& left_bytes = is_chunked_ ? chunk_left_bytes_ : left_bytes_;
  if (surplus().empty() && !is_done()) {
    if (const bool has_more = co_await fill(); !has_more && left_bytes) {
      refuse("it ends within its body");
    }
  }
  const std::string_view piece = take(left_bytes.value_or(kPieceBytes));
  if (left_bytes) {
    *left_bytes -= piece.size();
  }
  co_return bytes_of(piece);
}

Async<void> HttpReader::when_hung_up() {
  while (surplus().empty()) {
    if (const bool has_more = co_await fill(); !has_more) {
      co_return;
    }
  }
  co_await kj::Promise<void>(kj::NEVER_DONE);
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
