#include "ramet/api/gateway/preview_exchange.h"

#include "ramet/api/gateway/http_reader.h"
#include "ramet/api/gateway/preview_headers.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet {
namespace {

// Closing at once could reset the connection before a client that is still sending has read the answer.
constexpr auto kLinger = 2 * kj::SECONDS;

// For the guest to end a tunnel whose client has.
constexpr auto kHalfOpenDeadline = 60 * kj::SECONDS;

enum class Framing { kAsIs, kChunked };
enum class Then { kGoOn, kClose };

kj::Promise<void> write_text(kj::AsyncOutputStream& stream, std::string text) {
  auto owned = kj::heap<std::string>(std::move(text));
  auto written = owned->empty() ? kj::READY_NOW : stream.write(owned->data(), owned->size());
  return written.attach(kj::mv(owned));
}

kj::Promise<void> copy_body(HttpReader& reader, Framing framing,
                            const std::function<kj::Promise<void>(std::string)>& write) {
  return reader.read_body().then([&reader, framing, write](Bytes piece) {
    auto written =
        write(framing == Framing::kChunked ? concat(std::hex, piece.size(), "\r\n", view(piece), "\r\n")
                                           : std::string(view(piece)));
    if (piece.empty()) {
      return written;
    }
    return written.then([&reader, framing, write] { return copy_body(reader, framing, write); });
  });
}

constexpr unsigned kSwitchingProtocols = 101;
constexpr unsigned kUnavailable = 503;

HttpHead head_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::INVALID_ARGUMENT:
      return {.status = 400, .reason = "Bad Request"};
    case ErrorCode::UNAUTHENTICATED:
      return {.status = 401, .reason = "Unauthorized"};
    case ErrorCode::PERMISSION_DENIED:
      return {.status = 403, .reason = "Forbidden"};
    case ErrorCode::NOT_FOUND:
      return {.status = 404, .reason = "Not Found"};
    case ErrorCode::PORT_CLOSED:
    case ErrorCode::GUEST_FAILED:
      return {.status = 502, .reason = "Bad Gateway"};
    case ErrorCode::DEADLINE_EXCEEDED:
      return {.status = 504, .reason = "Gateway Timeout"};
    default:
      return {.status = kUnavailable, .reason = "Service Unavailable"};
  }
}

// Anyone may be asking, so only the causes that a visitor can act on are spelt out.
std::string refusal_for(const Failure& failure, const std::string& asking_origin) {
  HttpHead fields = head_for(failure.code);
  const bool may_tell = fields.status != kUnavailable || failure.code == ErrorCode::WRONG_STATE;
  const std::string body = concat(
      "ramet: ", may_tell ? failure.message : concat("the VM can't be reached (", name_of(failure.code), ")"),
      "\n");
  fields.set("Content-Type", "text/plain; charset=utf-8");
  fields.set("Content-Length", std::to_string(body.size()));
  fields.set("Cache-Control", "no-store");
  fields.set("Connection", "close");
  fields.set("X-Content-Type-Options", "nosniff");
  fields.set("X-Ramet-Error", std::string(name_of(failure.code)));
  if (!asking_origin.empty()) {
    allow_origin(fields, asking_origin);
  }
  return fields.text() + body;
}

// One request, whose head has been read, and its answer.
class Exchange {
 public:
  Exchange(const Visit& visit, kj::AsyncIoStream& client, HttpReader& request, HttpHead head,
           Interception interception)
      : visit_(visit),
        client_(client),
        request_(request),
        head_(std::move(head)),
        interception_(std::move(interception)),
        is_upgrade_(!head_.is_http_1_0 && head_.has("Upgrade") && head_.has_connection_option("upgrade")),
        keeps_alive_(!head_.is_http_1_0 && !head_.has_connection_option("close") && !is_upgrade_),
        answer_(guest_, HttpReader::Side::kAnswers) {}

  [[nodiscard]] bool has_answered() const { return has_answered_; }

  // Of a page that has sent a token itself, or else empty.
  [[nodiscard]] const std::string& asking_origin() const { return asking_origin_; }

  kj::Promise<Then> run() {
    credentials_ = take_credentials(head_, visit_.site);
    if (!interception_.token.empty()) {
      credentials_.tokens = {interception_.token};
    }
    if (is_preflight_for_token(head_, credentials_)) {
      return answer_preflight();
    }
    if (!credentials_.from_header.empty() || !credentials_.from_query.empty()) {
      asking_origin_ = head_["Origin"];
    }
    return open().then([this] { return write_text(guest_, head_for_guest()); }).then([this] {
      auto abandoned = pass_request().then([] { return Then::kClose; });
      return pass_answer().exclusiveJoin(kj::mv(abandoned));
    });
  }

 private:
  kj::Promise<Then> answer_preflight() {
    const Then then = keeps_alive_ && request_.is_done() ? Then::kGoOn : Then::kClose;
    HttpHead answer = answer_to_preflight(head_);
    answer.set("Connection", then == Then::kGoOn ? "keep-alive" : "close");
    has_answered_ = true;
    return write_text(client_, answer.text()).then([then] { return then; });
  }

  kj::Promise<void> open() {
    if (!head_.has("Host") || head_["Host"].find(',') != std::string::npos || head_.method == "CONNECT") {
      fail(ErrorCode::INVALID_ARGUMENT, "a request needs one Host header, and can't be CONNECT");
    }
    if (visit_.site.is_git(head_["Host"])) {
      asking_origin_.clear();
      auto request = visit_.previews.openGitRequest();
      request.setOutput(guest_.take_sink());
      return request.send().then([this](auto opened) { join(opened); });
    }
    const auto target = visit_.site.target_of(head_["Host"]);
    if (!target) {
      fail(ErrorCode::NOT_FOUND, "no preview has this host name; `ramet url VM PORT` prints one");
    }
    if (!visit_.keeps_host && interception_.host_for_guest.empty()) {
      own_origin_ = concat(visit_.site.scheme(), "://", head_["Host"]);
      local_port_ = target->port;
    }
    auto request = visit_.previews.openRequest();
    request.setVm(target->vm.str());
    request.setPort(target->port);
    fill_texts(request.initTokens(credentials_.tokens.size()), credentials_.tokens);
    request.setOutput(guest_.take_sink());
    return request.send().then([this](auto opened) {
      join(opened);
      const std::string good = opened.getToken();
      new_cookie_ = good == credentials_.from_query ? good : "";
      if (good.empty() || (good != credentials_.from_query && good != credentials_.from_header)) {
        asking_origin_.clear();
      }
    });
  }

  template <typename Opened>
  void join(Opened& opened) {
    auto stream = opened.getStream();
    guest_.join(opened.getInput(), done(stream.waitRequest().send()));
  }

  std::string head_for_guest() {
    drop_hop_fields(head_);
    if (request_.is_chunked()) {
      head_.set("Transfer-Encoding", "chunked");
    }
    head_.set("Connection", is_upgrade_ ? "Upgrade" : "close");
    note_forwarding(head_, visit_.visitor.text(), visit_.is_from_proxy, visit_.site);
    if (local_port_) {
      address_to_localhost(head_, own_origin_, *local_port_);
    }
    if (!interception_.host_for_guest.empty()) {
      head_.set("Host", interception_.host_for_guest);
    }
    return head_.text();
  }

  // Resolves only if the client hangs up.
  kj::Promise<void> pass_request() {
    // A server may answer without taking the whole body.
    const auto write = [this](std::string piece) {
      return write_text(guest_, std::move(piece)).catch_([](kj::Exception&& /*closed*/) -> kj::Promise<void> {
        return kj::NEVER_DONE;
      });
    };
    return copy_body(request_, request_.is_chunked() ? Framing::kChunked : Framing::kAsIs, write)
        .then([this] {
          return watching_.wrap(request_.when_hung_up())
              .catch_([this](kj::Exception&& /*or_broken*/) -> kj::Promise<void> {
                return is_tunnel_ ? kj::Promise<void>(kj::NEVER_DONE) : kj::READY_NOW;
              });
        });
  }

  kj::Promise<Then> pass_answer() {
    return answer_.read_head(head_.method == "HEAD")
        .then(
            [this](std::optional<HttpHead> head) {
              if (!head) {
                fail(ErrorCode::GUEST_FAILED, "the server in the VM hung up without an answer");
              }
              return pass_answer(*head);
            },
            [](kj::Exception&& exception) -> kj::Promise<Then> {
              const Failure failure = to_failure(exception);
              fail(failure.code == ErrorCode::INVALID_ARGUMENT ? ErrorCode::GUEST_FAILED : failure.code,
                   failure.message);
            });
  }

  kj::Promise<Then> pass_answer(HttpHead& head) {
    const bool switches = head.status == kSwitchingProtocols;
    if (switches && (!is_upgrade_ || !request_.is_done())) {
      fail(ErrorCode::GUEST_FAILED, "the server in the VM switched protocols unasked");
    }
    const bool is_interim = head.status < 200 && !switches;
    const Framing framing = answer_.has_length() || head_.is_http_1_0 ? Framing::kAsIs : Framing::kChunked;
    const Then then = keeps_alive_ && request_.is_done() ? Then::kGoOn : Then::kClose;

    drop_hop_fields(head);
    if (framing == Framing::kChunked) {
      head.set("Transfer-Encoding", "chunked");
    }
    if (!is_interim && (switches || then == Then::kClose)) {
      head.set("Connection", switches ? "Upgrade" : "close");
    }
    if (!is_interim && !new_cookie_.empty()) {
      add_token_cookies(head, new_cookie_, visit_.site);
    }
    if (!is_interim && !asking_origin_.empty()) {
      allow_origin(head, asking_origin_);
    }
    if (local_port_) {
      redirect_from_localhost(head, own_origin_, *local_port_);
    }
    has_answered_ = !is_interim;
    auto written = write_text(client_, head.text());
    return written.then([=, this]() -> kj::Promise<Then> {
      if (is_interim) {
        return pass_answer();
      }
      const auto write = [this](std::string piece) { return write_text(client_, std::move(piece)); };
      return (switches ? tunnel() : copy_body(answer_, framing, write)).then([then] { return then; });
    });
  }

  kj::Promise<void> tunnel() {
    is_tunnel_ = true;
    watching_.cancel("the tunnel reads from now on");
    return write_text(guest_, std::string(request_.surplus()))
        .then([this] { return write_text(client_, std::string(answer_.surplus())); })
        .then([this] {
          return join_streams(client_, guest_, [this] { return visit_.timer.afterDelay(kHalfOpenDeadline); });
        });
  }

  const Visit& visit_;
  kj::AsyncIoStream& client_;
  HttpReader& request_;
  HttpHead head_;
  Interception interception_;
  bool is_upgrade_;
  bool keeps_alive_;
  SinkStream guest_;
  HttpReader answer_;
  Credentials credentials_;
  std::string asking_origin_;
  std::string own_origin_;
  std::optional<uint16_t> local_port_;  // If the guest is told that it is localhost.
  std::string new_cookie_;
  kj::Canceler watching_;
  bool has_answered_ = false;
  bool is_tunnel_ = false;
};

class Conversation {
 public:
  Conversation(Visit visit, kj::Own<kj::AsyncIoStream> client)
      : visit_(visit), client_(kj::mv(client)), request_(*client_, HttpReader::Side::kRequests) {}

  kj::Promise<void> run() {
    auto silence =
        visit_.timer.afterDelay(kRequestHeadDeadline).then([] { return std::optional<HttpHead>(); });
    return request_.read_head()
        .exclusiveJoin(kj::mv(silence))
        .then([this](std::optional<HttpHead> head) -> kj::Promise<Then> {
          return head ? serve(std::move(*head)) : Then::kClose;
        })
        .catch_([this](kj::Exception&& failure) -> kj::Promise<Then> {
          // An answer that breaks off ends with the connection, which shows that it isn't whole.
          if (exchange_ && exchange_->has_answered()) {
            return kj::mv(failure);
          }
          return write_text(*client_,
                            refusal_for(to_failure(failure), exchange_ ? exchange_->asking_origin() : ""))
              .then([] { return Then::kClose; });
        })
        .then([this](Then then) {
          exchange_.reset();
          if (then == Then::kGoOn) {
            return run();
          }
          client_->shutdownWrite();
          return drain().exclusiveJoin(visit_.timer.afterDelay(kLinger));
        });
  }

 private:
  kj::Promise<Then> serve(HttpHead head) {
    head_ = std::move(head);
    return visit_.intercept(*client_, request_, head_)
        .then([this](Interception interception) -> kj::Promise<Then> {
          if (interception.outcome != Interception::Outcome::kPassOn) {
            return interception.outcome == Interception::Outcome::kAnswered ? Then::kGoOn : Then::kClose;
          }
          return exchange_.emplace(visit_, *client_, request_, std::move(head_), std::move(interception))
              .run();
        });
  }

  kj::Promise<void> drain() {
    return client_->tryRead(unwanted_.data(), unwanted_.size(), unwanted_.size()).then([this](size_t size) {
      // The timer lets the deadline come, however fast the client sends.
      return size < unwanted_.size()
                 ? kj::READY_NOW
                 : visit_.timer.afterDelay(0 * kj::SECONDS).then([this] { return drain(); });
    });
  }

  Visit visit_;
  kj::Own<kj::AsyncIoStream> client_;
  HttpReader request_;
  HttpHead head_;
  std::optional<Exchange> exchange_;
  std::array<uint8_t, 4 * kKiB> unwanted_;
};

}  // namespace

kj::Promise<void> serve_preview_requests(Visit visit, kj::Own<kj::AsyncIoStream> client) {
  auto conversation = kj::heap<Conversation>(visit, kj::mv(client));
  auto ended = conversation->run();
  return ended.attach(kj::mv(conversation));
}

}  // namespace ramet
