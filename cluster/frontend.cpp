#include "ramet/cluster/frontend.h"

#include <openssl/crypto.h>

#include "ramet/schema/connection.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/storage/file_capability.h"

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
class Frontend::Door final : public api::Gateway::Server {
 public:
  // A connection with `on_login` is remote.
  Door(Frontend& frontend, kj::Own<kj::PromiseFulfiller<void>> on_login)
      : gateway_(frontend.gateway_), admin_token_(frontend.admin_token_), on_login_(kj::mv(on_login)) {}

 private:
  kj::Promise<void> login(LoginContext context) override {
    allow_cancellation(context);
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
    return request.send().then([this, remote, context](auto response) mutable {
      context.getResults().setTenant(response.getTenant());
      if (remote) {
        on_login_->fulfill();
      }
    });
  }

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
      tasks_(ignore_failures()) {
  if (tcp.address) {
    tls_ = make_tls_context(tcp);
    remote_.receiver = wrap_listener(io, bind_tcp(*tcp.address));
    log_->info("listening on TCP port {}", remote_.receiver->getPort());
    tasks_.add(accept(remote_));
  }
  local_.receiver = wrap_listener(io, listen_on(socket_path_));
  tasks_.add(accept(local_));
}

Frontend::~Frontend() {
  std::error_code already_gone;
  fs::remove(socket_path_, already_gone);
}

kj::Promise<void> Frontend::accept(Listener& listener) {
  return accept_all(*listener.receiver, timer_, *log_, [this, &listener](kj::Own<kj::AsyncIoStream> stream) {
    const bool remote = &listener == &remote_;
    if (listener.connections < kMaxConnections &&
        (!remote || anonymous_connections_ < kMaxAnonymousConnections)) {
      auto served =
          remote ? serve_remote(kj::mv(stream))
                 : converse(kj::mv(stream), kj::heap<Door>(*this, kj::Own<kj::PromiseFulfiller<void>>()));
      tasks_.add(served.attach(counting(listener.connections)));
    }
  });
}

kj::Promise<void> Frontend::serve_remote(kj::Own<kj::AsyncIoStream> stream) {
  auto login = kj::newPromiseAndFulfiller<void>();
  auto expelled = timer_.timeoutAfter(kLoginDeadline, kj::mv(login.promise))
                      .attach(counting(anonymous_connections_))
                      .then([]() -> kj::Promise<void> { return kj::NEVER_DONE; },
                            [this](kj::Exception&& /*no_login*/) -> kj::Promise<void> {
                              // If the connection is ending by itself, its last message says why.
                              return timer_.afterDelay(100 * kj::MILLISECONDS);
                            });
  auto served = tls_->wrapServer(kj::mv(stream))
                    .then([this, door = kj::heap<Door>(*this, kj::mv(login.fulfiller))](
                              auto secured) mutable { return converse(kj::mv(secured), kj::mv(door)); });
  return served.exclusiveJoin(kj::mv(expelled));
}

kj::Promise<void> Frontend::converse(kj::Own<kj::AsyncIoStream> stream, kj::Own<Door> door) {
  auto connection = Connection::guarded(kj::mv(stream), timer_, capnp::Capability::Client(kj::mv(door)),
                                        {api::MAX_MESSAGE_BYTES, api::MAX_OPEN_CALLS});
  return connection->when_closed().attach(kj::mv(connection));
}

}  // namespace ramet
