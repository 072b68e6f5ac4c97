#include "ramet/console/web_server.h"

#include <kj/compat/http.h>

#include <list>

#include "ramet/api/client/client.h"
#include "ramet/console/assets.h"
#include "ramet/console/console_actor.h"
#include "ramet/console/session.h"
#include "ramet/schema/rpc/fair_limit.h"

namespace ramet::console {
namespace {

using Response = kj::HttpService::Response;

constexpr size_t kMaxConnections = 512;  // On each port. One client's network gets half of them.
constexpr auto kTickInterval = 5 * kj::SECONDS;
constexpr auto kAnswerDeadline = 10 * kj::SECONDS;
constexpr auto kVisitDeadline = 30 * kj::SECONDS;  // For a connection that is no page's WebSocket.
constexpr const char* kPlainText = "text/plain; charset=utf-8";

// The terminal writes its own style elements.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

struct Headers {
  kj::HttpHeaderTable::Builder builder;
  kj::HttpHeaderId origin = builder.add("Origin");
  kj::Own<kj::HttpHeaderTable> table = builder.build();
};

struct Status {
  unsigned code;
  const char* reason;
};

constexpr Status kOk{200, "OK"};
constexpr Status kForbidden{403, "Forbidden"};
constexpr Status kNotFound{404, "Not Found"};
constexpr Status kNotAllowed{405, "Method Not Allowed"};
constexpr Status kUnavailable{503, "Service Unavailable"};

// The console's actor, for as long as a page is open.
struct Watch {
  Watch(Model::Client spawned, kj::Timer& timer)
      : model(kj::mv(spawned)), ticking(tick(timer).eagerlyEvaluate(nullptr)) {}

  kj::Promise<void> tick(kj::Timer& timer) {
    return timer.afterDelay(kTickInterval)
        .then([this] { return done(model.tickRequest().send()); })
        .then([this, &timer] { return tick(timer); });
  }

  Model::Client model;
  kj::Promise<void> ticking;
};

}  // namespace

class WebServer::Sites {
 public:
  Sites(kj::AsyncIoContext& io, caf::actor_system& system, const Settings& settings, Log log)
      : io_(io),
        timer_(io.provider->getTimer()),
        system_(system),
        home_(settings.home),
        console_url_(settings.console_url),
        log_(std::move(log)) {}
  ~Sites() noexcept {}  // NOLINT(modernize-use-equals-default): KJ's members say that they may throw.

  enum class Kind { kConsole, kMetrics };

  void serve(Kind kind, File listener, const TcpSettings& tcp) {
    if (listener) {
      ports_.emplace_back(*this, kind, std::move(listener), tcp);
    }
  }

 private:
  // One connection.
  class Visit final : private kj::HttpService {
   public:
    Visit(Sites& sites, Kind kind)
        : sites_(sites), kind_(kind), server_(sites.timer_, *sites.headers_.table, *this) {}

    kj::Promise<void> serve(kj::Promise<kj::Own<kj::AsyncIoStream>> ready) {
      auto overdue = sites_.timer_.afterDelay(kVisitDeadline).then([this] {
        return is_session_ ? kj::Promise<void>(kj::NEVER_DONE) : kj::Promise<void>(kj::READY_NOW);
      });
      return ready
          .then([this](kj::Own<kj::AsyncIoStream> stream) { return server_.listenHttp(kj::mv(stream)); })
          .exclusiveJoin(kj::mv(overdue));
    }

   private:
    kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr url, const kj::HttpHeaders& headers,
                              kj::AsyncInputStream& /*body*/, Response& response) override {
      if (method != kj::HttpMethod::GET && method != kj::HttpMethod::HEAD) {
        return sites_.send(response, kNotAllowed, kPlainText, "only GET\n");
      }
      const std::string_view path = view(url).substr(0, view(url).find('?'));
      if (kind_ != Kind::kConsole || path != "/socket" || !headers.isWebSocket()) {
        return sites_.route(kind_, path, response);
      }
      if (!sites_.is_own_origin(headers)) {
        return sites_.send(response, kForbidden, kPlainText, "another site's page can't use the console\n");
      }
      auto session = sites_.open_session(response);
      is_session_ = true;
      return session;
    }

    Sites& sites_;
    Kind kind_;
    kj::HttpServer server_;
    bool is_session_ = false;
  };

  class Port {
   public:
    Port(Sites& sites, Kind kind, File listener, const TcpSettings& tcp)
        : sites_(sites),
          kind_(kind),
          tls_(tcp.certificate.empty() ? kj::Own<kj::TlsContext>() : make_tls_context(tcp)),
          receiver_(wrap_listener(sites.io_, std::move(listener))),
          tasks_(ignore_failures()) {
      tasks_.add(accept_all(*receiver_, sites.timer_, *sites.log_, [this](kj::Own<kj::AsyncIoStream> stream) {
        if (FairLimit::Slot slot = connections_.try_take(network_of(peer_of(*stream)))) {
          tasks_.add(converse(kj::mv(stream)).attach(std::move(slot)));
        }
      }));
    }

   private:
    kj::Promise<void> converse(kj::Own<kj::AsyncIoStream> stream) {
      auto visit = kj::heap<Visit>(sites_, kind_);
      auto serving = visit->serve(tls_.get() == nullptr ? kj::mv(stream) : tls_->wrapServer(kj::mv(stream)));
      return serving.attach(kj::mv(visit));
    }

    Sites& sites_;
    Kind kind_;
    kj::Own<kj::TlsContext> tls_;
    kj::Own<kj::ConnectionReceiver> receiver_;
    FairLimit connections_{kMaxConnections};
    kj::TaskSet tasks_;
  };

  kj::Promise<void> route(Kind kind, std::string_view path, Response& response) {
    if (path == "/health") {
      return send_from_node(response, kPlainText, [](Client& client) {
        return client.node().infoRequest().send().then([](auto /*info*/) { return std::string("ok\n"); });
      });
    }
    if (kind == Kind::kMetrics && path == "/metrics") {
      return send_from_node(response, "text/plain; version=0.0.4; charset=utf-8", [](Client& client) {
        return client.node().metricsRequest().send().then(
            [](auto metrics) { return std::string(metrics.getText()); });
      });
    }
    if (const auto asset = find_asset(path); asset && kind == Kind::kConsole) {
      return send(response, kOk, asset->type, std::string(asset->content));
    }
    return send(response, kNotFound, kPlainText, "there is no such page\n");
  }

  // A page that passes still needs a token, which no browser adds by itself.
  [[nodiscard]] bool is_own_origin(const kj::HttpHeaders& headers) const {
    const std::string_view origin = view(headers.get(headers_.origin).orDefault(""));
    const std::string_view host = view(headers.get(kj::HttpHeaderId::HOST).orDefault(""));
    return origin == console_url_ || origin == concat("http://", host) || origin == concat("https://", host);
  }

  kj::Promise<void> open_session(Response& response) {
    const auto watch = [this] {
      auto shared = watch_.lock();
      if (!shared) {
        watch_ = shared = std::make_shared<Watch>(spawn_console(system_, dialling({home_})), timer_);
      }
      return std::shared_ptr<Model::Client>(shared, &shared->model);
    };
    return serve_session(io_, home_, watch, response.acceptWebSocket(kj::HttpHeaders(*headers_.table)));
  }

  kj::Promise<void> send_from_node(Response& response, const char* type,
                                   const std::function<kj::Promise<std::string>(Client&)>& ask) {
    auto answer = kj::evalNow([&] {
      auto client = kj::heap<Client>(io_, Target{home_});
      auto asking = ask(*client);
      return timer_.timeoutAfter(kAnswerDeadline, asking.attach(kj::mv(client)));
    });
    return answer.then(
        [this, &response, type](std::string text) { return send(response, kOk, type, std::move(text)); },
        [this, &response](kj::Exception&& /*failure*/) {
          return send(response, kUnavailable, kPlainText, "the node doesn't answer\n");
        });
  }

  kj::Promise<void> send(Response& response, Status status, const char* type, std::string content) const {
    kj::HttpHeaders headers(*headers_.table);
    headers.set(kj::HttpHeaderId::CONTENT_TYPE, type);
    headers.add("Cache-Control", "no-cache");
    headers.add("Content-Security-Policy", kPolicy);
    headers.add("Cross-Origin-Opener-Policy", "same-origin");
    headers.add("Cross-Origin-Resource-Policy", "same-origin");
    headers.add("Referrer-Policy", "no-referrer");
    headers.add("X-Content-Type-Options", "nosniff");
    auto text = kj::heap<std::string>(std::move(content));
    auto body = response.send(status.code, status.reason, headers, text->size());
    auto written = body->write(text->data(), text->size());
    return written.attach(kj::mv(body), kj::mv(text));
  }

  kj::AsyncIoContext& io_;
  kj::Timer& timer_;
  caf::actor_system& system_;
  fs::path home_;
  std::string console_url_;
  Log log_;
  Headers headers_;
  std::weak_ptr<Watch> watch_;
  std::list<Port> ports_;
};

WebServer::WebServer(caf::actor_system& system, const Settings& settings, File console, File metrics,
                     Log log) {
  thread_.call([&](kj::AsyncIoContext& io) {
    auto sites = std::make_unique<Sites>(io, system, settings, std::move(log));
    sites->serve(Sites::Kind::kConsole, std::move(console), settings.console);
    sites->serve(Sites::Kind::kMetrics, std::move(metrics), {});
    sites_ = std::move(sites);
  });
}

WebServer::~WebServer() {
  thread_.call([this](kj::AsyncIoContext& io) {
    sites_.reset();
    io.waitScope.poll();
  });
}

}  // namespace ramet::console
