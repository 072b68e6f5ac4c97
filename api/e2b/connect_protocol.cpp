#include "ramet/api/e2b/connect_protocol.h"

#include <boost/endian/arithmetic.hpp>
#include <charconv>

namespace ramet::e2b {
namespace {

constexpr const char* kStreamType = "application/connect+json";
constexpr uint8_t kEndOfStream = 2;

struct Envelope {
  uint8_t flags = 0;
  boost::endian::big_uint32_t size_bytes = 0;
};

struct ConnectCode {
  const char* name;
  unsigned status;
};

ConnectCode code_for(ErrorCode code) {
  switch (status_for(code)) {
    case 400:
      return {"invalid_argument", 400};
    case 401:
      return {"unauthenticated", 401};
    case 403:
      return {"permission_denied", 403};
    case 404:
      return {"not_found", 404};
    case 409:
      return code == ErrorCode::ALREADY_EXISTS ? ConnectCode{"already_exists", 409}
                                               : ConnectCode{"failed_precondition", 400};
    case 429:
    case 507:
      return {"resource_exhausted", 429};
    case 501:
      return {"unimplemented", 501};
    case 502:
    case 503:
      return {"unavailable", 503};
    case 504:
      return {"deadline_exceeded", 504};
    default:
      return {"internal", 500};
  }
}

Json describe(const Failure& failure) {
  return {{"code", code_for(failure.code).name}, {"message", failure.message}};
}

std::string enveloped(Exchange& exchange, uint8_t flags, const Json& message) {
  if (!exchange.has_answered()) {
    exchange.begin_stream(200, kStreamType);
  }
  const std::string text = to_json_text(message);
  const Envelope envelope{flags, text.size()};
  return std::string(view(object_bytes(envelope))) + text;
}

size_t size_in(const Envelope& envelope) {
  if (envelope.flags != 0) {
    refuse_unoffered("compressed messages");
  }
  if (envelope.size_bytes > Exchange::kMaxJsonBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "a message has more than ", format_bytes(Exchange::kMaxJsonBytes));
  }
  return envelope.size_bytes;
}

[[noreturn]] void refuse_length() {
  fail(ErrorCode::INVALID_ARGUMENT, "a message is not as long as its envelope says");
}

uint64_t number_in(const HttpHead& head, const char* field) {
  constexpr size_t kMaxDigits = 10;
  const std::string text = head[field];
  uint64_t number = 0;
  if (text.size() > kMaxDigits ||
      *std::from_chars(text.data(), text.data() + text.size(), number).ptr != '\0') {
    fail(ErrorCode::INVALID_ARGUMENT, field, " must be a number of up to ", kMaxDigits, " digits");
  }
  return number;
}

}  // namespace

void require_json_codec(const HttpHead& head, bool is_stream) {
  const char* wanted = is_stream ? kStreamType : "application/json";
  if (head.method != "POST" || !boost::istarts_with(head["Content-Type"], wanted)) {
    fail(ErrorCode::INVALID_ARGUMENT, "this call must be a POST of ", wanted,
         "; Ramet doesn't offer gRPC or binary messages");
  }
}

Async<std::optional<Json>> read_message(Exchange& exchange) {
  Envelope envelope;
  const size_t head_bytes = co_await exchange.body().tryRead(&envelope, sizeof envelope, sizeof envelope);
  if (head_bytes == 0) {
    co_return std::nullopt;
  }
  std::string text(size_in(envelope), '\0');
  const size_t text_bytes = co_await exchange.body().tryRead(text.data(), text.size(), text.size());
  if (head_bytes + text_bytes != sizeof envelope + text.size()) {
    refuse_length();
  }
  co_return std::optional<Json>(std::in_place, parse_json(text));
}

Async<Json> read_only_message(Exchange& exchange) {
  const std::string body = co_await exchange.read_text();
  Envelope envelope;
  body.copy(reinterpret_cast<char*>(&envelope), sizeof envelope);
  if (body.size() != sizeof envelope + size_in(envelope)) {
    refuse_length();
  }
  co_return parse_json(std::string_view(body).substr(sizeof envelope));
}

kj::Promise<void> write_message(Exchange& exchange, const Json& message) {
  return exchange.write(enveloped(exchange, 0, message));
}

kj::Promise<void> end_messages(Exchange& exchange, const std::optional<Failure>& failure) {
  Json last = Json::object();
  if (failure) {
    last["error"] = describe(*failure);
  }
  return exchange.end_stream(enveloped(exchange, kEndOfStream, last));
}

kj::Promise<void> answer_with_error(Exchange& exchange, const Failure& failure) {
  return exchange.answer(code_for(failure.code).status, describe(failure));
}

uint64_t timeout_millis_of(const HttpHead& head) {
  return number_in(head, "Connect-Timeout-Ms");
}

kj::Duration keepalive_interval_of(const HttpHead& head) {
  constexpr uint64_t kLongestSeconds = 50;
  const uint64_t seconds = number_in(head, "Keepalive-Ping-Interval");
  return (seconds == 0 ? kLongestSeconds : std::min(seconds, kLongestSeconds)) * kj::SECONDS;
}

}  // namespace ramet::e2b
