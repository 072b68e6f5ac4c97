#include "ramet/api/e2b/exchange.h"

#include <kj/compat/gzip.h>
#include <kj/compat/url.h>

#include <boost/beast/http/status.hpp>
#include <charconv>

namespace ramet::e2b {
namespace {

constexpr unsigned kNoContent = 204;
constexpr size_t kPieceBytes = 64 * kKiB;

template <typename Value>
kj::Promise<Value> within(kj::Timer& timer, kj::Duration limit, const char* what,
                          kj::Promise<Value>&& promise) {
  return promise.exclusiveJoin(timer.afterDelay(limit).then([=]() -> Value {
    fail(ErrorCode::INVALID_ARGUMENT, "the request ", what, " more than ", limit / kj::SECONDS, " seconds");
  }));
}

std::string without_nul(kj::StringPtr text) {
  if (view(text).find('\0') != std::string_view::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, "the URL has a NUL byte");
  }
  return text.cStr();
}

// Whatever zlib finds wrong is the client's mistake.
class UnpackedBody final : public kj::AsyncInputStream {
 public:
  explicit UnpackedBody(kj::Own<kj::AsyncInputStream> packed)
      : packed_(kj::mv(packed)), unpacked_(*packed_) {}

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override {
    return kj::evalNow([&] { return unpacked_.tryRead(buffer, min_bytes, max_bytes); })
        .catch_([](kj::Exception&& failure) -> size_t {
          fail(ErrorCode::INVALID_ARGUMENT,
               is_ours(failure) ? to_failure(failure).message : "the body is not valid gzip");
        });
  }

 private:
  kj::Own<kj::AsyncInputStream> packed_;
  kj::GzipAsyncInputStream unpacked_;
};

}  // namespace

unsigned status_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::INVALID_ARGUMENT:
    case ErrorCode::PROGRAM_NOT_FOUND:
    case ErrorCode::DIRECTORY_NOT_FOUND:
      return 400;
    case ErrorCode::UNAUTHENTICATED:
    case ErrorCode::USER_NOT_FOUND:
      return 401;
    case ErrorCode::PERMISSION_DENIED:
      return 403;
    case ErrorCode::NOT_FOUND:
    case ErrorCode::FILE_NOT_FOUND:
      return 404;
    case ErrorCode::WRONG_STATE:
    case ErrorCode::ALREADY_EXISTS:
      return 409;
    case ErrorCode::QUOTA_EXCEEDED:
      return 429;
    case kNotServed:
      return 501;
    case kSandboxGone:
      return 502;
    case ErrorCode::UNAVAILABLE:
      return 503;
    case ErrorCode::DEADLINE_EXCEEDED:
      return 504;
    case ErrorCode::NO_CAPACITY:
      return 507;
    default:
      return 500;
  }
}

class Exchange::Body final : public kj::AsyncInputStream {
 public:
  explicit Body(Exchange& exchange) : exchange_(exchange) {}

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override {
    return read({static_cast<uint8_t*>(buffer), max_bytes}, min_bytes);
  }

 private:
  Async<size_t> read(MutableBytes target, size_t min_bytes) {
    size_t count = 0;
    while (count < min_bytes) {
      if (piece_.empty()) {
        auto reading = within<Bytes>(exchange_.timer_, exchange_.patience_, "stood still for",
                                     exchange_.request_.read_body());
        piece_ = co_await kj::mv(reading);
      }
      if (piece_.empty()) {
        break;
      }
      const Bytes taken = piece_.first(std::min(piece_.size(), target.size() - count));
      std::ranges::copy(taken, target.subspan(count).begin());
      count += taken.size();
      piece_ = piece_.subspan(taken.size());
    }
    co_return count;
  }

  Exchange& exchange_;
  Bytes piece_;
};

Exchange::Exchange(kj::Timer& timer, kj::AsyncIoStream& client, HttpReader& request, const HttpHead& head)
    : timer_(timer), client_(client), request_(request), head_(head) {}

void Exchange::parse_target() {
  KJ_IF_MAYBE (url, kj::Url::tryParse(head_.target.c_str(), kj::Url::HTTP_REQUEST)) {
    for (const kj::String& part : url->path) {
      path_.push_back(without_nul(part));
    }
    for (const kj::Url::QueryParam& parameter : url->query) {
      query_.push_back({without_nul(parameter.name), without_nul(parameter.value)});
    }
  } else {
    fail(ErrorCode::INVALID_ARGUMENT, "the URL is malformed");
  }
}

std::vector<std::string> Exchange::all_in_query(std::string_view name) const {
  std::vector<std::string> values;
  for (const HttpHead::Field& parameter : query_) {
    if (parameter.name == name) {
      values.push_back(parameter.value);
    }
  }
  return values;
}

std::string Exchange::query(std::string_view name) const {
  const std::vector<std::string> values = all_in_query(name);
  return values.empty() ? "" : values.front();
}

std::optional<uint64_t> Exchange::number_in_query(std::string_view name) const {
  const std::string text = query(name);
  uint64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (!text.empty() && (parsed.ec != std::errc() || *parsed.ptr != '\0')) {
    fail(ErrorCode::INVALID_ARGUMENT, name, " must be a whole number that is not negative");
  }
  return text.empty() ? std::nullopt : std::optional(number);
}

kj::AsyncInputStream& Exchange::body() {
  if (body_.get() != nullptr) {
    return *body_;
  }
  const std::string encoding = head_["Content-Encoding"];
  const bool is_gzipped = boost::iequals(encoding, "gzip");
  if (!is_gzipped && !encoding.empty() && !boost::iequals(encoding, "identity")) {
    refuse_unoffered("the content encoding " + printable(encoding));
  }
  if (boost::iequals(head_["Expect"], "100-continue")) {
    std::ignore = send("HTTP/1.1 100 Continue\r\n\r\n");
  }
  body_ = kj::heap<Body>(*this);
  if (is_gzipped) {
    body_ = kj::heap<UnpackedBody>(kj::mv(body_));
  }
  return *body_;
}

Async<std::string> Exchange::read_all() {
  std::string text;
  for (size_t count = 1; count > 0;) {
    const size_t size = text.size();
    if (size > kMaxJsonBytes) {
      fail(ErrorCode::INVALID_ARGUMENT, "the request has more than ", format_bytes(kMaxJsonBytes));
    }
    text.resize(size + std::clamp<size_t>(size, kKiB, kPieceBytes));
    count = co_await body().tryRead(&text[size], 1, text.size() - size);
    text.resize(size + count);
  }
  co_return text;
}

Async<std::string> Exchange::read_text() {
  patience_ = kJsonPatience;
  auto reading = within<std::string>(timer_, kJsonDeadline, "took", read_all());
  co_return co_await kj::mv(reading);
}

kj::Promise<void> Exchange::when_hung_up() {
  return request_.when_hung_up();
}

void Exchange::begin(unsigned status) {
  keeps_alive_ = request_.is_done() && !head_.is_http_1_0 && !head_.has_connection_option("close");
  answer_.status = status;
  answer_.reason = concat(boost::beast::http::int_to_status(status));
  // No request is let in by a cookie, so any page may make one, as it may at E2B.
  answer_.set("Access-Control-Allow-Origin", "*");
  answer_.set("Access-Control-Expose-Headers", "*");
  answer_.set("X-Content-Type-Options", "nosniff");
  answer_.set("Cache-Control", "no-store");
  if (!keeps_alive_) {
    answer_.set("Connection", "close");
  }
  unsent_ = answer_.text();
}

kj::Promise<void> Exchange::answer(unsigned status, const Json& content) {
  const std::string text = content.is_null() ? "" : to_json_text(content);
  if (!text.empty()) {
    answer_.set("Content-Type", "application/json");
  }
  if (status != kNoContent) {
    answer_.set("Content-Length", std::to_string(text.size()));
  }
  begin(status);
  return send(head_.method == "HEAD" ? "" : text);
}

void Exchange::begin_stream(unsigned status, std::string content_type) {
  answer_.set("Content-Type", std::move(content_type));
  if (!head_.is_http_1_0) {
    answer_.set("Transfer-Encoding", "chunked");
  }
  begin(status);
}

std::string Exchange::framed(std::string_view piece) const {
  return piece.empty() || head_.is_http_1_0 ? std::string(piece)
                                            : concat(std::hex, piece.size(), "\r\n", piece, "\r\n");
}

kj::Promise<void> Exchange::write(std::string_view piece) {
  return send(framed(piece));
}

kj::Promise<void> Exchange::end_stream(std::string_view last_piece) {
  return send(framed(last_piece) + (head_.is_http_1_0 ? "" : "0\r\n\r\n"));
}

kj::Promise<void> Exchange::send(std::string_view bytes) {
  auto owned = kj::heap<std::string>(std::exchange(unsent_, "").append(bytes));
  sent_ = sent_.addBranch()
              .then([this, owned = kj::mv(owned)]() mutable -> kj::Promise<void> {
                auto written = owned->empty() ? kj::READY_NOW : client_.write(owned->data(), owned->size());
                return written.attach(kj::mv(owned));
              })
              .fork();
  return sent_.addBranch();
}

}  // namespace ramet::e2b
