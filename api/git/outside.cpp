#include "ramet/api/git/outside.h"

#include <kj/compat/url.h>

namespace ramet {
namespace {

constexpr unsigned kMaxRedirects = 5;
constexpr size_t kMaxWhereabouts = 4096;
constexpr auto kWhereaboutsLifetime = 10 * kj::MINUTES;
constexpr std::string_view kRefsPath = "/info/refs";
constexpr std::string_view kRefsQuery = "?service=git-upload-pack";

// The remote's repository at another URL.
Remote moved_to(const Remote& remote, const std::string& url) {
  Remote moved = Remote::parse(*Message<api::Remote>::build([&](auto root) { root.setUrl(url); }));
  const bool is_upgrade =
      !remote.is_secure() && moved.is_secure() && remote.port() == 80 && moved.port() == 443;
  const bool is_same_server =
      moved.host() == remote.host() &&
      (is_upgrade || (moved.scheme == remote.scheme && moved.port() == remote.port()));
  moved.username = is_same_server ? remote.username : "";
  moved.password = is_same_server ? remote.password : "";
  return moved;
}

// The repository's URL, from where a request for its refs was sent on to.
std::string url_in_redirect(const Remote& from, const std::string& location) {
  kj::Url target = kj::Url::parse(concat(from.url(), kRefsPath).c_str())
                       .tryParseRelative(location.c_str())
                       .orDefault(kj::Url());
  target.query.clear();
  target.fragment = nullptr;
  target.userInfo = nullptr;
  const std::string url = target.host.size() == 0 ? "" : target.toString().cStr();
  if (!url.ends_with(kRefsPath) ||
      (target.scheme != "https" && (from.is_secure() || target.scheme != "http"))) {
    fail(ErrorCode::REMOTE_FAILED, from.url(), " redirects to '", printable(url),
         "', which is no repository, or is less secure; check the URL and its credentials");
  }
  return url.substr(0, url.size() - kRefsPath.size());
}

}  // namespace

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
  const NodeRanges ranges = runtime_.host().networks.node_ranges();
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

Async<Remote> Outside::follow_redirects(std::string tenant, Remote remote) {
  kj::Timer& timer = io_.provider->getTimer();
  const std::pair key(tenant, remote.url());
  if (const auto known = whereabouts_.find(key);
      known != whereabouts_.end() && timer.now() < known->second.second) {
    co_return moved_to(remote, known->second.first);
  }
  Remote current = remote;
  for (unsigned redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    auto asking = ask_for_redirect(tenant, current);
    const std::string location = co_await kj::mv(asking);
    if (location.empty()) {
      if (whereabouts_.size() >= kMaxWhereabouts) {
        whereabouts_.clear();
      }
      whereabouts_.insert_or_assign(key, std::pair(current.url(), timer.now() + kWhereaboutsLifetime));
      co_return current;
    }
    current = moved_to(remote, url_in_redirect(current, location));
  }
  fail(ErrorCode::REMOTE_FAILED, remote.url(), " redirects more than ", kMaxRedirects, " times");
}

Async<std::string> Outside::ask_for_redirect(std::string tenant, Remote remote) {
  auto connecting = connect(tenant, remote);
  auto stream = co_await kj::mv(connecting);
  const kj::HttpHeaderTable table;
  const std::string authorization = remote.authorization();
  kj::HttpHeaders headers(table);
  headers.set(kj::HttpHeaderId::HOST, remote.authority.c_str());
  headers.add("User-Agent", "git/ramet");
  headers.add("Git-Protocol", "version=2");  // Its answer lists no refs.
  if (!authorization.empty()) {
    headers.add("Authorization", authorization.c_str());
  }
  auto client = kj::newHttpClient(table, *stream);
  const std::string url = concat(remote.path, kRefsPath, kRefsQuery);
  auto request = client->request(kj::HttpMethod::GET, url.c_str(), headers, uint64_t{0});
  auto answering = request.response.then(
      [](kj::HttpClient::Response answer) {
        const bool redirects = answer.statusCode / 100 == 3;
        return std::string(redirects ? answer.headers->get(kj::HttpHeaderId::LOCATION).orDefault("").cStr()
                                     : "");
      },
      [&remote](kj::Exception&& /*closed*/) -> std::string {
        fail(ErrorCode::REMOTE_FAILED, remote.authority, " hung up without an answer");
      });
  auto waiting = within(io_.provider->getTimer(), runtime_.services().settings.deadlines.git,
                        "the other server did not answer", kj::mv(answering));
  co_return co_await kj::mv(waiting);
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
  call.readable.push_back(trusted_certificates(runtime_.services().settings));
  call.uses_network = true;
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
