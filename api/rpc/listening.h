// What the API's listener and the HTTP gateway have in common.
#pragma once

#include <kj/compat/tls.h>
#include <spdlog/logger.h>
#include <sys/socket.h>

#include <functional>
#include <optional>

#include "ramet/schema/network/address.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

struct TcpAddress {
  std::string text;
  sockaddr_storage binary{};
  socklen_t size = 0;

  // HOST:PORT, with an IPv6 address in brackets. Port 0 is any free one.
  static TcpAddress parse(const std::string& text);

  [[nodiscard]] uint16_t port() const;
  [[nodiscard]] TcpAddress with_port(uint16_t port) const;
};

struct TcpSettings {
  std::optional<TcpAddress> address;
  fs::path certificate;
  fs::path private_key;
};

kj::Own<kj::TlsContext> make_tls_context(const TcpSettings& tcp);

// A listening socket.
File bind_tcp(const TcpAddress& address);
uint16_t port_of(const File& socket);

kj::Own<kj::ConnectionReceiver> wrap_listener(kj::AsyncIoContext& io, File socket);

// An IPv4 address that a socket of IPv6 has mapped is given as IPv4.
IpAddress peer_of(kj::AsyncIoStream& stream);

// What counts as one visitor: an IPv4 address, or the /64 that a host has all of in IPv6.
std::string network_of(const IpAddress& address);

// Never ends. After a failure, such as too many open files, it waits a moment.
kj::Promise<void> accept_all(kj::ConnectionReceiver& receiver, kj::Timer& timer, spdlog::logger& log,
                             const std::function<void(kj::Own<kj::AsyncIoStream>)>& admit);

// Counts one more, for as long as the result exists.
inline auto counting(size_t& count) {
  ++count;
  return kj::defer([&count] { --count; });
}

}  // namespace ramet
