#include "ramet/cluster/frontend.h"

#include <netdb.h>
#include <openssl/crypto.h>

#include <charconv>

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

auto counting(size_t& count) {
  ++count;
  return kj::defer([&count] { --count; });
}

}  // namespace

TcpAddress TcpAddress::parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::string host = text.substr(0, colon);
  const std::string port = colon == std::string::npos ? "" : text.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  uint16_t number = 0;
  const auto parsed = std::from_chars(port.data(), port.data() + port.size(), number);
  addrinfo* found = nullptr;
  if (parsed.ec != std::errc() || ::getaddrinfo(host.c_str(), port.c_str(), nullptr, &found) != 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text),
         "' is not an address and a port, such as 0.0.0.0:7400");
  }
  TcpAddress address{text, {}, found->ai_addrlen};
  std::memcpy(&address.binary, found->ai_addr, found->ai_addrlen);
  ::freeaddrinfo(found);
  return address;
}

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
    listen_on_tcp(io, *tcp.address, tcp);
    tasks_.add(accept(remote_));
  }
  local_.receiver =
      io.lowLevelProvider->wrapListenSocketFd(kj::AutoCloseFd(listen_on(socket_path_).release()));
  tasks_.add(accept(local_));
}

Frontend::~Frontend() {
  std::error_code already_gone;
  fs::remove(socket_path_, already_gone);
}

void Frontend::listen_on_tcp(kj::AsyncIoContext& io, const TcpAddress& address, const TcpSettings& tcp) {
  const std::string key = read_file(tcp.private_key);
  const std::string certificate = read_file(tcp.certificate);
  try {
    const kj::TlsKeypair keypair{kj::TlsPrivateKey(kj::StringPtr(key.c_str())),
                                 kj::TlsCertificate(kj::StringPtr(certificate.c_str()))};
    kj::TlsContext::Options options;
    options.useSystemTrustStore = false;
    options.defaultKeypair = keypair;
    tls_ = kj::heap<kj::TlsContext>(kj::mv(options));
  } catch (...) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot use ", tcp.certificate, " and ", tcp.private_key,
         " as a certificate and its key in PEM form: ", printable(current_failure().message));
  }
  try {
    remote_.receiver = io.provider->getNetwork().getSockaddr(&address.binary, address.size)->listen();
  } catch (...) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot listen on ", address.text, ": ", current_failure().message);
  }
  log_->info("listening on TCP port {}", remote_.receiver->getPort());
}

kj::Promise<void> Frontend::accept(Listener& listener) {
  const auto admit = [this, &listener](kj::Own<kj::AsyncIoStream> stream) -> kj::Promise<void> {
    const bool remote = &listener == &remote_;
    if (listener.connections < kMaxConnections &&
        (!remote || anonymous_connections_ < kMaxAnonymousConnections)) {
      auto served =
          remote ? serve_remote(kj::mv(stream))
                 : converse(kj::mv(stream), kj::heap<Door>(*this, kj::Own<kj::PromiseFulfiller<void>>()));
      tasks_.add(served.attach(counting(listener.connections)));
    }
    return kj::READY_NOW;
  };
  const auto wait_for_better = [this](kj::Exception&& failure) {
    log_->warn("cannot accept a connection: {}", to_failure(failure).message);
    return timer_.afterDelay(1 * kj::SECONDS);
  };
  return kj::evalNow([&] { return listener.receiver->accept(); })
      .then(kj::cp(admit), kj::cp(wait_for_better))
      .then([this, &listener] { return accept(listener); });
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
