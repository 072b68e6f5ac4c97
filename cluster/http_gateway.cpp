#include "ramet/cluster/http_gateway.h"

#include <netdb.h>

#include <fstream>

#include "ramet/cluster/preview_exchange.h"
#include "ramet/schema/connection.h"

namespace ramet {
namespace {

std::string address_of_peer(kj::AsyncIoStream& stream) {
  sockaddr_storage peer{};
  uint size = sizeof peer;
  stream.getpeername(reinterpret_cast<sockaddr*>(&peer), &size);
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(reinterpret_cast<sockaddr*>(&peer), size, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
  return text.data();
}

}  // namespace

HttpGateway::HttpGateway(kj::AsyncIoContext& io, File listener, const TcpSettings& tcp, PreviewSite site,
                         previews::Previews::Client previews, std::shared_ptr<spdlog::logger> log)
    : timer_(io.provider->getTimer()),
      site_(std::move(site)),
      previews_(kj::mv(previews)),
      log_(std::move(log)),
      tls_(tcp.certificate.empty() ? kj::Own<kj::TlsContext>() : make_tls_context(tcp)),
      receiver_(wrap_listener(io, std::move(listener))),
      tasks_(ignore_failures()) {
  tasks_.add(accept_all(*receiver_, timer_, *log_, [this](kj::Own<kj::AsyncIoStream> stream) {
    if (connections_ < kMaxConnections) {
      tasks_.add(kj::evalNow([&] { return serve(kj::mv(stream)); }).attach(counting(connections_)));
    }
  }));
}

kj::Promise<void> HttpGateway::serve(kj::Own<kj::AsyncIoStream> stream) {
  const std::string visitor = address_of_peer(*stream);
  auto ready = tls_.get() == nullptr
                   ? kj::mv(stream)
                   : timer_.timeoutAfter(kRequestHeadDeadline, tls_->wrapServer(kj::mv(stream)));
  return ready.then([this, visitor](kj::Own<kj::AsyncIoStream> plain) {
    return serve_preview_requests({timer_, site_, previews_, visitor}, kj::mv(plain));
  });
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
