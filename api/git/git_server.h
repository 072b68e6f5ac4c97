// git over HTTP. A guest's requests are checked against its VM's grants, and all others against their tokens.
// Either way, a request ends when its right does. A guest reaches its services at the same port, and is
// passed on.
#pragma once

#include "ramet/api/access/logins.h"
#include "ramet/api/gateway/http_conversation.h"
#include "ramet/api/git/smart_http.h"

namespace ramet {

class GitServer {
 public:
  GitServer(Runtime& runtime, Logins& logins, Repositories& repositories);
  GitServer(const GitServer&) = delete;
  ~GitServer() { runtime_.host().vmms.callers().set_handler(nullptr); }

  // For a connection from the gateway.
  kj::Promise<void> serve(kj::Own<kj::AsyncIoStream> stream);

  // For one from another node, which has checked the rights.
  kj::Promise<void> serve_for(const RepositoryId& id, bool guards_default_branch,
                              kj::Own<kj::AsyncIoStream> stream);

  // In a cluster, the router serves each request that is allowed, here or elsewhere.
  using Router = std::function<kj::Promise<void>(const RepositoryId&, const GitRequest&)>;
  void route_with(Router router) { router_ = std::move(router); }
  kj::Promise<void> serve_here(const RepositoryId& id, const GitRequest& request);

 private:
  using Handler = std::function<kj::Promise<void>(GitRequest&)>;

  kj::Promise<void> converse(kj::Own<kj::AsyncIoStream> stream, Handler handler);
  kj::Promise<void> answer(const HttpCall& call, const Handler& handler);
  kj::Promise<void> serve_anywhere(const RepositoryId& id, const GitRequest& request);
  kj::Promise<void> serve_by_token(const GitRequest& request);
  kj::Promise<void> serve_by_grant(const VmId& vm, GitRequest& request);
  [[nodiscard]] Message<records::Grant> find_grant(const VmId& vm, const GitRequest& request) const;
  void note_push(std::string_view pusher, const GitRequest& request) const;
  kj::Promise<void> fail_when_revoked(const VmId& vm, const GitRequest& request);

  Runtime& runtime_;
  const storage::Catalog& catalog_;
  kj::Timer& timer_;
  Logins& logins_;
  Repositories& repositories_;
  GitHeaders headers_;
  Router router_;
};

}  // namespace ramet
