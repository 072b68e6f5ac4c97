#include "ramet/api/gateway/http_gateway.h"

#include <algorithm>
#include <fstream>

#include "ramet/schema/rpc/connection.h"

namespace ramet {

HttpGateway::HttpGateway(kj::AsyncIoContext& io, File listener, const TcpSettings& tcp, PreviewSite site,
                         ProxySettings proxying, previews::Previews::Client previews, Interceptor intercept,
                         std::shared_ptr<spdlog::logger> log)
    : timer_(io.provider->getTimer()),
      site_(std::move(site)),
      proxying_(std::move(proxying)),
      previews_(kj::mv(previews)),
      intercept_(std::move(intercept)),
      log_(std::move(log)),
      tls_(tcp.certificate.empty() ? kj::Own<kj::TlsContext>() : make_tls_context(tcp)),
      receiver_(wrap_listener(io, std::move(listener))),
      tasks_(ignore_failures()) {
  tasks_.add(accept_all(*receiver_, timer_, *log_, [this](kj::Own<kj::AsyncIoStream> stream) {
    tasks_.add(kj::evalNow([&] { return serve(kj::mv(stream)); }));
  }));
}

kj::Promise<void> HttpGateway::serve(kj::Own<kj::AsyncIoStream> stream) {
  const IpAddress visitor = peer_of(*stream);
  const bool is_proxy = std::ranges::any_of(proxying_.trusted_proxies,
                                            [&](const IpRange& range) { return range.contains(visitor); });
  FairLimit::Slot slot = is_proxy ? nullptr : connections_.try_take(network_of(visitor));
  if (is_proxy ? proxied_connections_ >= kMaxConnections : !slot) {
    return kj::READY_NOW;
  }
  auto ready = tls_.get() == nullptr
                   ? kj::mv(stream)
                   : timer_.timeoutAfter(kRequestHeadDeadline, tls_->wrapServer(kj::mv(stream)));
  auto served = ready.then([=, this](kj::Own<kj::AsyncIoStream> plain) {
    return serve_preview_requests(
        {timer_, site_, previews_, intercept_, visitor, is_proxy, proxying_.keeps_host || site_.is_local()},
        kj::mv(plain));
  });
  return is_proxy ? served.attach(counting(proxied_connections_)) : served.attach(std::move(slot));
}

File bind_lasting_port(const TcpAddress& address, const fs::path& memory) {
  if (address.port() != 0) {
    return bind_tcp(address);
  }
  uint16_t last = 0;
  std::ifstream(memory) >> last;
  File listener;
  try {
    listener = bind_tcp(address.with_port(last));
  } catch (const kj::Exception&) {
    listener = bind_tcp(address);
  }
  if (port_of(listener) != last) {
    std::ofstream(memory) << port_of(listener) << "\n";
  }
  return listener;
}

}  // namespace ramet
