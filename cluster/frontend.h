#pragma once

#include "ramet/cluster/listening.h"
#include "ramet/schema/api.capnp.h"

namespace ramet {

// Accepts the API's connections, on a unix socket and on TCP with TLS, and checks the administrator's token.
class Frontend {
 public:
  static constexpr size_t kMaxConnections = 4096;  // For each of the two.
  static constexpr size_t kMaxAnonymousConnections = 128;
  static constexpr auto kLoginDeadline = 10 * kj::SECONDS;

  static fs::path socket_path(const fs::path& home) { return home / "ramet.sock"; }

  // The token is in HOME/admin.token, and is made if it isn't. `gateway` takes an empty token for that one.
  Frontend(kj::AsyncIoContext& io, const fs::path& home, const TcpSettings& tcp, api::Gateway::Client gateway,
           std::shared_ptr<spdlog::logger> log);
  ~Frontend();

 private:
  class Door;

  struct Listener {
    kj::Own<kj::ConnectionReceiver> receiver;
    size_t connections = 0;
  };

  kj::Promise<void> accept(Listener& listener);
  kj::Promise<void> serve_remote(kj::Own<kj::AsyncIoStream> stream);
  kj::Promise<void> converse(kj::Own<kj::AsyncIoStream> stream, kj::Own<Door> door);

  kj::Timer& timer_;
  std::shared_ptr<spdlog::logger> log_;
  fs::path socket_path_;
  std::string admin_token_;
  api::Gateway::Client gateway_;
  kj::Own<kj::TlsContext> tls_;
  Listener local_;
  Listener remote_;
  size_t anonymous_connections_ = 0;
  kj::TaskSet tasks_;
};

}  // namespace ramet
