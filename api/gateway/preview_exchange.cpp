#include "ramet/api/gateway/preview_exchange.h"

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

template <bool kIsRequest>
kj::Promise<void> copy_body(HttpReader<kIsRequest>& reader, Framing framing,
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

http::status status_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::INVALID_ARGUMENT:
      return http::status::bad_request;
    case ErrorCode::UNAUTHENTICATED:
      return http::status::unauthorized;
    case ErrorCode::PERMISSION_DENIED:
      return http::status::forbidden;
    case ErrorCode::NOT_FOUND:
      return http::status::not_found;
    case ErrorCode::PORT_CLOSED:
    case ErrorCode::GUEST_FAILED:
      return http::status::bad_gateway;
    case ErrorCode::DEADLINE_EXCEEDED:
      return http::status::gateway_timeout;
    default:
      return http::status::service_unavailable;
  }
}

// Anyone may be asking, so only the causes that a visitor can act on are spelt out.
std::string refusal_for(const Failure& failure, const std::string& asking_origin) {
  const http::status status = status_for(failure.code);
  const bool may_tell = status != http::status::service_unavailable || failure.code == ErrorCode::WRONG_STATE;
  const std::string body = concat(
      "ramet: ", may_tell ? failure.message : concat("the VM can't be reached (", name_of(failure.code), ")"),
      "\n");
  http::fields fields;
  fields.set(http::field::content_type, "text/plain; charset=utf-8");
  fields.set(http::field::content_length, std::to_string(body.size()));
  fields.set(http::field::cache_control, "no-store");
  fields.set(http::field::connection, "close");
  fields.set("X-Content-Type-Options", "nosniff");
  fields.set("X-Ramet-Error", std::string(name_of(failure.code)));
  if (!asking_origin.empty()) {
    allow_origin(fields, asking_origin);
  }
  return to_text(concat("HTTP/1.1 ", static_cast<int>(status), " ", http::obsolete_reason(status)), fields) +
         body;
}

// One request, whose head has been read, and its answer.
class Exchange {
 public:
  Exchange(const Visit& visit, kj::AsyncIoStream& client, HttpReader<true>& request)
      : visit_(visit),
        client_(client),
        request_(request),
        head_(request.parser().get().base()),
        is_upgrade_(request.parser().upgrade()),
        keeps_alive_(request.parser().keep_alive() && head_.version() >= 11 && !is_upgrade_),
        answer_(guest_) {}

  [[nodiscard]] bool has_answered() const { return has_answered_; }

  // Of a page that has sent a token itself, or else empty.
  [[nodiscard]] const std::string& asking_origin() const { return asking_origin_; }

  kj::Promise<Then> run() {
    credentials_ = take_credentials(head_, visit_.site);
    if (is_preflight_for_token(head_, credentials_)) {
      return answer_preflight();
    }
    if (!credentials_.from_header.empty() || !credentials_.from_query.empty()) {
      asking_origin_ = std::string(head_[http::field::origin]);
    }
    return open().then([this] { return write_text(guest_, head_for_guest()); }).then([this] {
      auto abandoned = pass_request().then([] { return Then::kClose; });
      return pass_answer().exclusiveJoin(kj::mv(abandoned));
    });
  }

 private:
  kj::Promise<Then> answer_preflight() {
    const Then then = keeps_alive_ && request_.parser().is_done() ? Then::kGoOn : Then::kClose;
    http::fields answer = answer_to_preflight(head_);
    answer.set(http::field::connection, then == Then::kGoOn ? "keep-alive" : "close");
    has_answered_ = true;
    return write_text(client_, to_text("HTTP/1.1 204 No Content", answer)).then([then] { return then; });
  }

  kj::Promise<void> open() {
    if (head_.count(http::field::host) != 1 ||
        (head_.count(http::field::transfer_encoding) > 0 && !request_.parser().chunked()) ||
        head_.method() == http::verb::connect) {
      fail(ErrorCode::INVALID_ARGUMENT,
           "a request needs one Host header and a known length, and can't be CONNECT");
    }
    if (visit_.site.is_git(std::string(head_[http::field::host]))) {
      asking_origin_.clear();
      auto request = visit_.previews.openGitRequest();
      request.setOutput(guest_.take_sink());
      return request.send().then([this](auto opened) { join(opened); });
    }
    const auto target = visit_.site.target_of(std::string(head_[http::field::host]));
    if (!target) {
      fail(ErrorCode::NOT_FOUND, "no preview has this host name; `ramet url VM PORT` prints one");
    }
    if (!visit_.keeps_host) {
      own_origin_ = concat(visit_.site.scheme(), "://", head_[http::field::host]);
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
    if (request_.parser().chunked()) {
      head_.set(http::field::transfer_encoding, "chunked");
    }
    head_.set(http::field::connection, is_upgrade_ ? "Upgrade" : "close");
    note_forwarding(head_, visit_.visitor.text(), visit_.is_from_proxy, visit_.site);
    if (local_port_) {
      address_to_localhost(head_, own_origin_, *local_port_);
    }
    return to_text(concat(head_.method_string(), " ", head_.target(), " HTTP/1.1"), head_);
  }

  // Resolves only if the client hangs up.
  kj::Promise<void> pass_request() {
    // A server may answer without taking the whole body.
    const auto write = [this](std::string piece) {
      return write_text(guest_, std::move(piece)).catch_([](kj::Exception&& /*closed*/) -> kj::Promise<void> {
        return kj::NEVER_DONE;
      });
    };
    return copy_body(request_, request_.parser().chunked() ? Framing::kChunked : Framing::kAsIs, write)
        .then([this] {
          return watching_.wrap(request_.when_hung_up())
              .catch_([this](kj::Exception&& /*or_broken*/) -> kj::Promise<void> {
                return is_tunnel_ ? kj::Promise<void>(kj::NEVER_DONE) : kj::READY_NOW;
              });
        });
  }

  kj::Promise<Then> pass_answer() {
    auto head = kj::evalNow([this] { return answer_.read_head(head_.method() == http::verb::head); });
    return head.then(
        [this](bool has_answer) {
          if (!has_answer) {
            fail(ErrorCode::GUEST_FAILED, "the server in the VM hung up without an answer");
          }
          return pass_answer(answer_.parser().get().base());
        },
        [](kj::Exception&& exception) -> kj::Promise<Then> {
          const Failure failure = to_failure(exception);
          fail(failure.code == ErrorCode::INVALID_ARGUMENT ? ErrorCode::GUEST_FAILED : failure.code,
               failure.message);
        });
  }

  kj::Promise<Then> pass_answer(ResponseHead& head) {
    const bool switches = head.result() == http::status::switching_protocols;
    if (switches && (!is_upgrade_ || !request_.parser().is_done())) {
      fail(ErrorCode::GUEST_FAILED, "the server in the VM switched protocols unasked");
    }
    const bool is_interim = head.result_int() < 200 && !switches;
    const bool has_length = answer_.parser().is_done() || answer_.parser().content_length();
    const Framing framing = has_length || head_.version() < 11 ? Framing::kAsIs : Framing::kChunked;
    const Then then = keeps_alive_ && request_.parser().is_done() ? Then::kGoOn : Then::kClose;

    drop_hop_fields(head);
    if (framing == Framing::kChunked) {
      head.set(http::field::transfer_encoding, "chunked");
    }
    if (!is_interim && (switches || then == Then::kClose)) {
      head.set(http::field::connection, switches ? "Upgrade" : "close");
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
    auto written =
        write_text(client_, to_text(concat("HTTP/1.1 ", head.result_int(), " ", head.reason()), head));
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
    return write_text(guest_, std::string(view(request_.surplus())))
        .then([this] { return write_text(client_, std::string(view(answer_.surplus()))); })
        .then([this] {
          return join_streams(client_, guest_, [this] { return visit_.timer.afterDelay(kHalfOpenDeadline); });
        });
  }

  const Visit& visit_;
  kj::AsyncIoStream& client_;
  HttpReader<true>& request_;
  RequestHead head_;
  bool is_upgrade_;
  bool keeps_alive_;
  SinkStream guest_;
  HttpReader<false> answer_;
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
      : visit_(visit), client_(kj::mv(client)), request_(*client_) {}

  kj::Promise<void> run() {
    auto head = kj::evalNow([this] { return request_.read_head(); });
    return head.exclusiveJoin(visit_.timer.afterDelay(kRequestHeadDeadline).then([] { return false; }))
        .then([this](bool has_request) -> kj::Promise<Then> {
          return has_request ? exchange_.emplace(visit_, *client_, request_).run() : Then::kClose;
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
  HttpReader<true> request_;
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
