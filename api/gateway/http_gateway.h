// Accepts HTTP or HTTPS connections, and has each request passed to the port that its host name stands for.
#pragma once

#include "ramet/api/gateway/preview_address.h"
#include "ramet/api/gateway/preview_exchange.h"
#include "ramet/api/rpc/listening.h"
#include "ramet/schema/previews.capnp.h"
#include "ramet/schema/rpc/fair_limit.h"

namespace ramet {

class HttpGateway {
 public:
  // They are shared fairly among addresses. A trusted proxy has as many of its own, since it speaks for many.
  static constexpr size_t kMaxConnections = 16384;

  HttpGateway(kj::AsyncIoContext& io, File listener, const TcpSettings& tcp, PreviewSite site,
              ProxySettings proxying, previews::Previews::Client previews, Interceptor intercept,
              std::shared_ptr<spdlog::logger> log);

 private:
  kj::Promise<void> serve(kj::Own<kj::AsyncIoStream> stream);

  kj::Timer& timer_;
  PreviewSite site_;
  ProxySettings proxying_;
  previews::Previews::Client previews_;
  Interceptor intercept_;
  std::shared_ptr<spdlog::logger> log_;
  kj::Own<kj::TlsContext> tls_;
  kj::Own<kj::ConnectionReceiver> receiver_;
  FairLimit connections_{kMaxConnections};
  size_t proxied_connections_ = 0;
  kj::TaskSet tasks_;
};

// Like bind_tcp(). For port 0, it first tries the one that it has noted in `memory`, so URLs outlast a
// restart.
File bind_lasting_port(const TcpAddress& address, const fs::path& memory);

}  // namespace ramet
