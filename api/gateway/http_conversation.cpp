#include "ramet/api/gateway/http_conversation.h"

#include "ramet/schema/error.h"
#include "ramet/schema/message.h"

namespace ramet {
namespace {

using Handler = std::function<kj::Promise<void>(const HttpCall&)>;

constexpr auto kRequestHeadDeadline = 60 * kj::SECONDS;

std::pair<unsigned, const char*> status_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::INVALID_ARGUMENT:
      return {400, "Bad Request"};
    case ErrorCode::UNAUTHENTICATED:
      return {401, "Unauthorized"};
    case ErrorCode::PERMISSION_DENIED:
      return {403, "Forbidden"};
    case ErrorCode::NOT_FOUND:
      return {404, "Not Found"};
    case ErrorCode::REMOTE_FAILED:
      return {502, "Bad Gateway"};
    case ErrorCode::QUOTA_EXCEEDED:
    case ErrorCode::NO_CAPACITY:
      return {507, "Insufficient Storage"};
    default:
      return {503, "Service Unavailable"};
  }
}

// KJ marks a body as whole when that is dropped, even by a handler that fails. So this keeps the body until
// the handler's outcome is known.
class HeldResponse final : public kj::HttpService::Response {
 public:
  explicit HeldResponse(Response& response) : response_(response) {}

  [[nodiscard]] bool has_begun() const { return body_.get() != nullptr; }

 private:
  kj::Own<kj::AsyncOutputStream> send(unsigned status, kj::StringPtr reason, const kj::HttpHeaders& headers,
                                      kj::Maybe<uint64_t> size) override {
    body_ = response_.send(status, reason, headers, size);
    return {body_.get(), kj::NullDisposer::instance};
  }

  kj::Own<kj::WebSocket> acceptWebSocket(const kj::HttpHeaders& headers) override {
    return response_.acceptWebSocket(headers);
  }

  Response& response_;
  kj::Own<kj::AsyncOutputStream> body_;
};

class Conversation final : public kj::HttpService, public kj::HttpServerErrorHandler {
 public:
  Conversation(kj::Timer& timer, const kj::HttpHeaderTable& table, Handler handler)
      : table_(table), handler_(std::move(handler)), server_(timer, table, *this, settings()) {}

  kj::Promise<void> run(kj::Own<kj::AsyncIoStream> stream) {
    stream_ = stream.get();
    return server_.listenHttp(kj::mv(stream));
  }

 private:
  kj::HttpServerSettings settings() {
    kj::HttpServerSettings settings;
    settings.headerTimeout = settings.pipelineTimeout = kRequestHeadDeadline;
    settings.errorHandler = *this;
    return settings;
  }

  kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr url, const kj::HttpHeaders& headers,
                            kj::AsyncInputStream& body, Response& response) override {
    auto held = kj::heap<HeldResponse>(response);
    auto handled = kj::evalNow([&] { return handler_({method, view(url), headers, body, *held}); });
    auto checked = handled.catch_([this, &answer = *held](kj::Exception&& failure) -> kj::Promise<void> {
      if (answer.has_begun()) {
        // The client may have hung up already.
        std::ignore = kj::runCatchingExceptions([this] { stream_->shutdownWrite(); });
      }
      return kj::mv(failure);
    });
    return checked.attach(kj::mv(held));
  }

  // Without a response, the answer has begun, and breaks off with the connection.
  kj::Promise<void> handleApplicationError(kj::Exception exception, kj::Maybe<Response&> response) override {
    KJ_IF_MAYBE (unanswered, response) {
      const Failure failure = to_failure(exception);
      const auto [status, reason] = status_for(failure.code);
      auto text = kj::str("ramet: ", failure.message.c_str(), "\n");
      kj::HttpHeaders headers(table_);
      headers.set(kj::HttpHeaderId::CONTENT_TYPE, "text/plain; charset=utf-8");
      headers.add("X-Content-Type-Options", "nosniff");
      if (failure.code == ErrorCode::UNAUTHENTICATED) {
        headers.add("WWW-Authenticate", "Basic realm=\"Ramet\"");
      }
      auto body = unanswered->send(status, reason, headers, text.size());
      auto written = body->write(text.begin(), text.size());
      return written.attach(kj::mv(body), kj::mv(text));
    }
    return kj::READY_NOW;
  }

  const kj::HttpHeaderTable& table_;
  Handler handler_;
  kj::AsyncIoStream* stream_ = nullptr;
  kj::HttpServer server_;
};

}  // namespace

kj::Promise<void> converse(kj::Timer& timer, const kj::HttpHeaderTable& table,
                           kj::Own<kj::AsyncIoStream> stream, Handler handler) {
  auto conversation = kj::heap<Conversation>(timer, table, std::move(handler));
  auto ended = conversation->run(kj::mv(stream));
  return ended.attach(kj::mv(conversation));
}

}  // namespace ramet
