#include "ramet/api/rpc/frontend.h"

#include <openssl/crypto.h>
#include <sys/inotify.h>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

constexpr size_t kMinTokenBytes = 16;

std::string load_admin_token(const fs::path& path) {
  if (!fs::exists(path)) {
    replace_file(path, random_hex(32) + "\n");
  }
  std::string token;
  std::istringstream(read_file(path)) >> token;
  const bool plain =
      std::all_of(token.begin(), token.end(), [](char letter) { return letter > ' ' && letter <= '~'; });
  if (token.size() < kMinTokenBytes || !plain) {
    fail(ErrorCode::INVALID_ARGUMENT, path, " must hold a token of at least ", kMinTokenBytes,
         " ASCII characters, with no byte order mark; remove it to get a new one");
  }
  return token;
}

}  // namespace

// One connection's gateway.
class Frontend::LoginGateway final : public CancellableServer<api::Gateway> {
 public:
  // A connection with `on_login` is remote.
  LoginGateway(Frontend& frontend, kj::Own<kj::PromiseFulfiller<void>> on_login)
      : connections_(frontend.tenant_connections_),
        gateway_(frontend.gateway_),
        admin_token_(frontend.admin_token_),
        on_login_(kj::mv(on_login)) {}

 private:
  kj::Promise<void> login(LoginContext context) override {
    const auto token = context.getParams().getToken();
    const bool remote = on_login_.get() != nullptr;
    if (remote && token.size() == 0) {
      fail(ErrorCode::UNAUTHENTICATED,
           "a connection over TCP needs a token, such as the node's admin.token; `ramet` takes it from "
           "RAMET_TOKEN");
    }
    const bool is_admin = token.size() == admin_token_.size() &&
                          CRYPTO_memcmp(token.begin(), admin_token_.data(), token.size()) == 0;
    auto request = gateway_.loginRequest();
    request.setToken(is_admin ? "" : token);
    return request.send().then([this, remote, context](auto response) mutable -> kj::Promise<void> {
      context.getResults().setTenant(response.getTenant());
      return remote && !slot_ ? count_connection(response.getTenant()) : kj::READY_NOW;
    });
  }

  kj::Promise<void> count_connection(api::Tenant::Client tenant) {
    return tenant.infoRequest().send().then([this](auto info) {
      // No tenant has an empty name, so administrators have a share of their own.
      const std::string owner = info.getToken().getScope().isAdmin() ? "" : info.getTenant().getName();
      slot_ = slot_ ? slot_ : connections_.try_take(owner);
      if (!slot_) {
        fail(ErrorCode::UNAVAILABLE, "this tenant has its share of the node's ", kMaxConnections,
             " connections; close some");
      }
      on_login_->fulfill();
    });
  }

  FairLimit connections_;
  FairLimit::Slot slot_;

  api::Gateway::Client gateway_;
  std::string admin_token_;
  kj::Own<kj::PromiseFulfiller<void>> on_login_;
};

Frontend::Frontend(kj::AsyncIoContext& io, const fs::path& home, const TcpSettings& tcp,
                   api::Gateway::Client gateway, std::shared_ptr<spdlog::logger> log)
    : timer_(io.provider->getTimer()),
      log_(std::move(log)),
      socket_path_(socket_path(home)),
      admin_token_(load_admin_token(home / "admin.token")),
      gateway_(kj::mv(gateway)),
      home_changes_(check(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK), "watch ", home)),
      home_observer_(io.unixEventPort, home_changes_.get(), kj::UnixEventPort::FdObserver::OBSERVE_READ),
      tasks_(ignore_failures()) {
  if (tcp.address) {
    tls_ = make_tls_context(tcp);
    remote_ = wrap_listener(io, bind_tcp(*tcp.address));
    log_->info("listening on TCP port {}", remote_->getPort());
    tasks_.add(accept_all(*remote_, timer_, *log_, [this](kj::Own<kj::AsyncIoStream> stream) {
      tasks_.add(kj::evalNow([&] { return serve_remote(kj::mv(stream)); }));
    }));
  }
  check(::inotify_add_watch(home_changes_.get(), home.c_str(), IN_DELETE | IN_MOVED_FROM), "watch ", home);
  tasks_.add(keep_listening(io).catch_([this](kj::Exception&& failure) {
    log_->error("the unix socket is gone: {}", to_failure(failure).message);
  }));
}

Frontend::~Frontend() {
  std::error_code already_gone;
  fs::remove(socket_path_, already_gone);
}

kj::Promise<void> Frontend::keep_listening(kj::AsyncIoContext& io) {
  auto receiver = wrap_listener(io, listen_on(socket_path_));
  auto accepting = accept_all(*receiver, timer_, *log_, [this](kj::Own<kj::AsyncIoStream> stream) {
    if (local_connections_ < kMaxLocalConnections) {
      auto gateway = kj::heap<LoginGateway>(*this, kj::Own<kj::PromiseFulfiller<void>>());
      tasks_.add(converse(kj::mv(stream), kj::mv(gateway)).attach(counting(local_connections_)));
    }
  });
  return accepting.attach(kj::mv(receiver)).exclusiveJoin(when_socket_is_gone()).then([this, &io] {
    log_->warn("{} was removed, and is made again", socket_path_.string());
    return keep_listening(io);
  });
}

kj::Promise<void> Frontend::when_socket_is_gone() {
  std::array<char, 4096> events{};
  while (::read(home_changes_.get(), events.data(), events.size()) > 0) {
  }
  if (!fs::exists(socket_path_)) {
    return kj::READY_NOW;
  }
  return home_observer_.whenBecomesReadable().then([this] { return when_socket_is_gone(); });
}

kj::Promise<void> Frontend::serve_remote(kj::Own<kj::AsyncIoStream> stream) {
  FairLimit::Slot slot = anonymous_connections_.try_take(network_of(peer_of(*stream)));
  if (!slot) {
    return kj::READY_NOW;
  }
  auto login = kj::newPromiseAndFulfiller<void>();
  auto expelled = timer_.timeoutAfter(kLoginDeadline, kj::mv(login.promise))
                      .attach(std::move(slot))
                      .then([]() -> kj::Promise<void> { return kj::NEVER_DONE; },
                            [this](kj::Exception&& /*no_login*/) -> kj::Promise<void> {
                              // If the connection is ending by itself, its last message says why.
                              return timer_.afterDelay(100 * kj::MILLISECONDS);
                            });
  auto served = tls_->wrapServer(kj::mv(stream))
                    .then([this, gateway = kj::heap<LoginGateway>(*this, kj::mv(login.fulfiller))](
                              auto secured) mutable { return converse(kj::mv(secured), kj::mv(gateway)); });
  return served.exclusiveJoin(kj::mv(expelled));
}

kj::Promise<void> Frontend::converse(kj::Own<kj::AsyncIoStream> stream, kj::Own<LoginGateway> gateway) {
  auto connection = Connection::guarded(kj::mv(stream), timer_, capnp::Capability::Client(kj::mv(gateway)),
                                        {api::MAX_MESSAGE_BYTES, api::MAX_OPEN_CALLS});
  return connection->when_closed().attach(kj::mv(connection));
}

}  // namespace ramet
