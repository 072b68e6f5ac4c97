#include "ramet/cluster/git/outside.h"

namespace ramet {

fs::path trusted_certificates(const NodeSettings& settings) {
  return settings.git_ca_file.empty() ? "/etc/ssl/certs/ca-certificates.crt" : settings.git_ca_file;
}

// Yields "ADDRESS:PORT,ADDRESS:PORT".
kj::Promise<std::string> Outside::look_up(const std::string& tenant, const Remote& remote) {
  const std::string host = remote.host();
  const bool is_v6 = host.find(':') != std::string::npos;
  auto found =
      io_.provider->getNetwork()
          .parseAddress(is_v6 ? concat("[", host, "]") : host, remote.port())
          .then([](kj::Own<kj::NetworkAddress> address) { return std::string(address->toString().cStr()); },
                [host](kj::Exception&& /*unknown*/) -> std::string {
                  fail(ErrorCode::REMOTE_FAILED, "cannot find the address of ", host);
                })
          .fork();
  // To cancel a lookup would block this thread until its end.
  tasks_.add(done(found.addBranch()).attach(kj::defer([this, counted = lookups_.insert(tenant)] {
    lookups_.erase(counted);
    looked_up_.notify();
  })));
  return found.addBranch();
}

Async<std::vector<std::string>> Outside::allowed_addresses(std::string tenant, Remote remote) {
  while (lookups_.count(tenant) >= kMaxLookupsPerTenant) {
    co_await looked_up_.wait();
  }
  const std::string found = co_await look_up(tenant, remote);
  const NodeRanges ranges = runtime_.hypervisor().node_ranges();
  std::vector<std::string> allowed;
  for (std::string_view rest = found; !rest.empty();) {
    const std::string_view endpoint = take_field(rest, ',');
    const std::string_view address = endpoint.substr(0, endpoint.rfind(':'));
    if (ranges.allow(
            IpAddress::parse(address.starts_with('[') ? address.substr(1, address.size() - 2) : address))) {
      allowed.emplace_back(address);
    }
  }
  if (allowed.empty()) {
    fail(ErrorCode::PERMISSION_DENIED, "this node's egress policy doesn't let it reach ", remote.host(),
         "; its operator can add the address to network.allow");
  }
  co_return allowed;
}

Async<Git::Call> Outside::aim(Git::Call call, Remote remote) {
  auto finding = allowed_addresses(call.tenant, remote);
  const std::vector<std::string> addresses = co_await kj::mv(finding);
  std::string pinned = concat(remote.host(), ":", remote.port());
  for (const std::string& address : addresses) {
    pinned += concat(&address == addresses.data() ? ":" : ",", address);
  }
  call.settings.emplace_back(concat("protocol.", remote.scheme, ".allow"), "always");
  call.settings.emplace_back("http.followRedirects", "false");
  call.settings.emplace_back("http.sslCAInfo", trusted_certificates(runtime_.services().settings));
  if (remote.host().find(':') == std::string::npos) {
    call.settings.emplace_back("http.curloptResolve", pinned);
  }
  if (const std::string authorization = remote.authorization(); !authorization.empty()) {
    call.settings.emplace_back("http.extraHeader", "Authorization: " + authorization);
  }
  call.failure = {ErrorCode::REMOTE_FAILED, concat("cannot read ", remote.url(), ": ")};
  co_return call;
}

Async<kj::Own<kj::AsyncIoStream>> Outside::connect(std::string tenant, Remote remote) {
  auto finding = allowed_addresses(tenant, remote);
  const std::vector<std::string> addresses = co_await kj::mv(finding);
  std::string cause;
  for (const std::string& address : addresses) {
    try {
      auto dialing = within(io_.provider->getTimer(), runtime_.services().settings.deadlines.answer,
                            "no answer", dial(address, remote));
      co_return co_await kj::mv(dialing);
    } catch (...) {
      cause = current_failure().message;
    }
  }
  fail(ErrorCode::REMOTE_FAILED, "cannot connect to ", remote.authority, ": ", printable(cause));
}

Async<kj::Own<kj::AsyncIoStream>> Outside::dial(std::string address, Remote remote) {
  auto parsed = co_await io_.provider->getNetwork().parseAddress(address, remote.port());
  auto stream = co_await parsed->connect();
  if (const std::string host = remote.host(); remote.is_secure()) {
    auto securing = tls().wrapClient(kj::mv(stream), host);
    co_return co_await kj::mv(securing);
  }
  co_return kj::mv(stream);
}

kj::TlsContext& Outside::tls() {
  if (tls_.get() == nullptr) {
    // KJ reads no more than a short chain from one text.
    constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----";
    const std::string bundle = read_file(trusted_certificates(runtime_.services().settings));
    kj::Vector<kj::TlsCertificate> trusted;
    for (size_t at = bundle.find(kBegin); at != std::string::npos;) {
      const size_t begin = std::exchange(at, bundle.find(kBegin, at + 1));
      trusted.add(kj::StringPtr(bundle.substr(begin, at - begin)));
    }
    kj::TlsContext::Options options;
    options.useSystemTrustStore = false;
    options.trustedCertificates = trusted;
    tls_ = kj::heap<kj::TlsContext>(kj::mv(options));
  }
  return *tls_;
}

}  // namespace ramet
