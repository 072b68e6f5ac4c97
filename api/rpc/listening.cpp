#include "ramet/api/rpc/listening.h"

#include <netdb.h>
#include <netinet/tcp.h>

#include <charconv>

#include "ramet/api/rpc/keypair.h"
#include "ramet/schema/error.h"

namespace ramet {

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

uint16_t TcpAddress::port() const {
  // IPv6 has it in the same place.
  return ntohs(reinterpret_cast<const sockaddr_in&>(binary).sin_port);
}

TcpAddress TcpAddress::with_port(uint16_t port) const {
  return parse(concat(text.substr(0, text.rfind(':')), ":", port));
}

kj::Own<kj::TlsContext> make_tls_context(const TcpSettings& tcp) {
  const std::string key = read_file(tcp.private_key);
  const std::string certificate = read_file(tcp.certificate);
  try {
    const kj::TlsKeypair keypair = parse_keypair(certificate, key);
    kj::TlsContext::Options options;
    options.useSystemTrustStore = false;
    options.defaultKeypair = keypair;
    return kj::heap<kj::TlsContext>(kj::mv(options));
  } catch (...) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot use ", tcp.certificate, " and ", tcp.private_key,
         " as a certificate and its key in PEM form: ", printable(current_failure().message));
  }
}

File bind_tcp(const TcpAddress& address) {
  File socket(check(::socket(address.binary.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  // Connections inherit these. Without the last four, a peer that has vanished would stay for ever.
  constexpr int kProbeSeconds = 60;
  for (const auto& [level, option, value] :
       std::initializer_list<std::array<int, 3>>{{SOL_SOCKET, SO_REUSEADDR, 1},
                                                 {IPPROTO_TCP, TCP_NODELAY, 1},
                                                 {SOL_SOCKET, SO_KEEPALIVE, 1},
                                                 {IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds},
                                                 {IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds},
                                                 {IPPROTO_TCP, TCP_KEEPCNT, 4}}) {
    check(::setsockopt(socket.get(), level, option, &value, sizeof value), "set up a socket");
  }
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address.binary), address.size) < 0 ||
      ::listen(socket.get(), SOMAXCONN) < 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot listen on ", address.text, ": ",
         std::generic_category().message(errno));
  }
  return socket;
}

uint16_t port_of(const File& socket) {
  TcpAddress address{"", {}, sizeof address.binary};
  check(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address.binary), &address.size),
        "find a socket's port");
  return address.port();
}

kj::Own<kj::ConnectionReceiver> wrap_listener(kj::AsyncIoContext& io, File socket) {
  return io.lowLevelProvider->wrapListenSocketFd(kj::AutoCloseFd(socket.release()));
}

IpAddress peer_of(kj::AsyncIoStream& stream) {
  sockaddr_storage peer{};
  uint size = sizeof peer;
  stream.getpeername(reinterpret_cast<sockaddr*>(&peer), &size);
  if (peer.ss_family == AF_INET) {
    return IpAddress(object_bytes(reinterpret_cast<const sockaddr_in&>(peer).sin_addr));
  }
  const in6_addr& address = reinterpret_cast<const sockaddr_in6&>(peer).sin6_addr;
  return IpAddress(
      object_bytes(address).last(IN6_IS_ADDR_V4MAPPED(&address) ? sizeof(in_addr) : sizeof address));
}

std::string network_of(const IpAddress& address) {
  return std::string(view(address.is_v6() ? address.bytes().first(sizeof(in6_addr) / 2) : address.bytes()));
}

kj::Promise<void> accept_all(kj::ConnectionReceiver& receiver, kj::Timer& timer, spdlog::logger& log,
                             const std::function<void(kj::Own<kj::AsyncIoStream>)>& admit) {
  return kj::evalNow([&] { return receiver.accept(); })
      .then([admit](kj::Own<kj::AsyncIoStream> stream) { admit(kj::mv(stream)); })
      .catch_([&](kj::Exception&& failure) {
        log.warn("cannot accept a connection: {}", to_failure(failure).message);
        return timer.afterDelay(1 * kj::SECONDS);
      })
      .then([&, admit] { return accept_all(receiver, timer, log, admit); });
}

}  // namespace ramet
