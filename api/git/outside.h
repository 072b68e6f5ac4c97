// The node's way to other git servers. A name is looked up once, and only the addresses that were checked are
// dialled, so a name that changes its mind gains nothing.
#pragma once

#include <kj/compat/http.h>
#include <kj/compat/tls.h>

#include "ramet/actors/node/runtime.h"
#include "ramet/actors/rules/git_remote.h"
#include "ramet/api/git/git.h"

namespace ramet {

class Outside {
 public:
  static constexpr size_t kMaxLookupsPerTenant = 8;  // More wait.

  explicit Outside(Runtime& runtime) : runtime_(runtime), io_(runtime.host().io) {}

  // Where the repository is, after its server's redirects. Only the remote's own host gets its credentials.
  // The answer is remembered for a while, since git makes several requests for one fetch.
  Async<Remote> follow_redirects(std::string tenant, Remote remote);
  void forget_redirects(const std::string& tenant, const Remote& remote) {
    whereabouts_.erase({tenant, remote.url()});
  }

  // Both fail with `permissionDenied` unless the node's `network` settings allow one of its addresses.
  Async<kj::Own<kj::AsyncIoStream>> connect(std::string tenant, Remote remote);

  // Lets this call reach the remote, and nothing else.
  Async<Git::Call> aim(Git::Call call, Remote remote);

 private:
  // As a URL has them, with IPv6 in brackets.
  Async<std::vector<std::string>> allowed_addresses(std::string tenant, Remote remote);
  kj::Promise<std::string> look_up(const std::string& tenant, const Remote& remote);
  Async<kj::Own<kj::AsyncIoStream>> dial(std::string address, Remote remote);

  // The Location that the server answers a request for refs with, or empty.
  Async<std::string> ask_for_redirect(std::string tenant, Remote remote);

  kj::TlsContext& tls();

  Runtime& runtime_;
  kj::AsyncIoContext& io_;
  kj::Own<kj::TlsContext> tls_;
  std::map<std::pair<std::string, std::string>, std::pair<std::string, kj::TimePoint>>
      whereabouts_;                     // By tenant and URL.
  std::multiset<std::string> lookups_;  // Their tenants.
  Condition looked_up_;
  kj::TaskSet tasks_{ignore_failures()};
};

// The certificates that other servers are checked against.
fs::path trusted_certificates(const NodeSettings& settings);

}  // namespace ramet
