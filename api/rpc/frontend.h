// Accepts the API's connections, on a unix socket and on TCP with TLS, and checks the administrator's token.
#pragma once

#include <kj/async-unix.h>

#include "ramet/api/rpc/listening.h"
#include "ramet/schema/api.capnp.h"
#include "ramet/schema/rpc/fair_limit.h"

namespace ramet {

class Frontend {
 public:
  // Over TCP, these are shared fairly among tenants, and those that are yet to log in among addresses.
  static constexpr size_t kMaxLocalConnections = 4096;
  static constexpr size_t kMaxConnections = 8192;
  static constexpr size_t kMaxAnonymousConnections = 256;
  static constexpr auto kLoginDeadline = 10 * kj::SECONDS;

  static fs::path socket_path(const fs::path& home) { return home / "ramet.sock"; }

  // The token is in HOME/admin.token, and is made if it isn't. `gateway` takes an empty token for that one.
  Frontend(kj::AsyncIoContext& io, const fs::path& home, const TcpSettings& tcp, api::Gateway::Client gateway,
           std::shared_ptr<spdlog::logger> log);
  ~Frontend();

 private:
  class LoginGateway;

  // Makes the unix socket again whenever somebody removes it, or no command could reach the node any more.
  kj::Promise<void> keep_listening(kj::AsyncIoContext& io);
  kj::Promise<void> when_socket_is_gone();
  kj::Promise<void> serve_remote(kj::Own<kj::AsyncIoStream> stream);
  kj::Promise<void> converse(kj::Own<kj::AsyncIoStream> stream, kj::Own<LoginGateway> gateway);

  kj::Timer& timer_;
  std::shared_ptr<spdlog::logger> log_;
  fs::path socket_path_;
  std::string admin_token_;
  api::Gateway::Client gateway_;
  kj::Own<kj::TlsContext> tls_;
  kj::Own<kj::ConnectionReceiver> remote_;
  File home_changes_;
  kj::UnixEventPort::FdObserver home_observer_;
  size_t local_connections_ = 0;
  FairLimit tenant_connections_{kMaxConnections};
  FairLimit anonymous_connections_{kMaxAnonymousConnections};
  kj::TaskSet tasks_;
};

}  // namespace ramet
