#include "ramet/api/git/git_server.h"

#include <kj/encoding.h>

#include "ramet/actors/rules/grants.h"
#include "ramet/api/gateway/service_proxy.h"

namespace ramet {
namespace {

// The password, or else the user name, or what follows "Bearer".
std::string token_in(std::string_view authorization) {
  const std::string_view scheme = take_field(authorization, ' ');
  if (scheme.empty()) {
    fail(ErrorCode::UNAUTHENTICATED,
         "give a token from `ramet token create` as the password, with any user name");
  }
  if (scheme != "Basic" && scheme != "basic") {
    return std::string(authorization);
  }
  const auto decoded = kj::decodeBase64(kj::arrayPtr(authorization.data(), authorization.size()));
  std::string_view password = view(bytes_of(decoded.asPtr()));
  const std::string_view user = take_field(password, ':');
  return std::string(password.empty() ? user : password);
}

}  // namespace

GitServer::GitServer(Runtime& runtime, Logins& logins, Repositories& repositories)
    : runtime_(runtime),
      catalog_(runtime.services().catalog),
      timer_(runtime.timer()),
      logins_(logins),
      repositories_(repositories) {
  runtime_.host().vmms.callers().set_handler([this](const VmId& vm, kj::Own<kj::AsyncIoStream> stream) {
    return ramet::converse(
        timer_, *headers_.table, kj::mv(stream), [this, vm](const HttpCall& call) -> kj::Promise<void> {
          if (call.url.starts_with(kServicePath)) {
            return pass_to_service(runtime_, repositories_.outside(), *headers_.table, vm, call);
          }
          return answer(call, [this, vm](GitRequest& request) { return serve_by_grant(vm, request); });
        });
  });
}

kj::Promise<void> GitServer::serve(kj::Own<kj::AsyncIoStream> stream) {
  return converse(kj::mv(stream), [this](const GitRequest& request) { return serve_by_token(request); });
}

kj::Promise<void> GitServer::serve_for(const RepositoryId& id, bool guards_default_branch,
                                       kj::Own<kj::AsyncIoStream> stream) {
  return converse(kj::mv(stream), [=, this](GitRequest& request) {
    request.guards_default_branch = guards_default_branch;
    return serve_here(id, request);
  });
}

kj::Promise<void> GitServer::serve_here(const RepositoryId& id, const GitRequest& request) {
  return serve_hosted(repositories_, RepositoryInfo(catalog_.repository(id)->getInfo()), request);
}

kj::Promise<void> GitServer::serve_anywhere(const RepositoryId& id, const GitRequest& request) {
  return router_ ? router_(id, request) : serve_here(id, request);
}

kj::Promise<void> GitServer::converse(kj::Own<kj::AsyncIoStream> stream, Handler handler) {
  return ramet::converse(
      timer_, *headers_.table, kj::mv(stream),
      [this, handler = std::move(handler)](const HttpCall& call) { return answer(call, handler); });
}

kj::Promise<void> GitServer::answer(const HttpCall& call, const Handler& handler) {
  auto request =
      kj::heap<GitRequest>(call.method, call.url, headers_, call.headers, call.body, call.response);
  auto served = handler(*request);
  return served.attach(kj::mv(request));
}

kj::Promise<void> GitServer::serve_by_token(const GitRequest& request) {
  auto session = logins_.session(token_in(request.authorization));
  std::string_view name = request.repository;
  name.remove_suffix(std::string_view(".git").size());
  take_field(name, '/');
  const std::string tenant(take_field(name, '/'));
  const Rights rights =
      session->rights().is_admin() ? session->rights().acting_as(tenant) : session->rights();
  if (rights.tenant() != tenant) {
    fail(ErrorCode::NOT_FOUND, "there is no repository '", printable(name), "'");
  }
  const RepositoryId id(rights.repository(catalog_, name)->getInfo().getId());
  if (const auto scope = rights.token().getScope();
      scope.isRepository() && scope.getRepository().getAccess() < request.access) {
    fail(ErrorCode::PERMISSION_DENIED, "this token may only read ", name);
  }
  note_push(view(rights.token().getId()), request);
  auto ended = session->when_ended();
  return serve_anywhere(id, request).exclusiveJoin(kj::mv(ended)).attach(kj::mv(session));
}

kj::Promise<void> GitServer::serve_by_grant(const VmId& vm, GitRequest& request) {
  const auto grant = find_grant(vm, request);
  request.guards_default_branch = grant->getInfo().getAccess() != api::Access::REWRITE;
  note_push(vm.str(), request);
  auto revoked = fail_when_revoked(vm, request);
  if (grant->getInfo().isHosted()) {
    return serve_anywhere(RepositoryId(grant->getInfo().getHosted()), request).exclusiveJoin(kj::mv(revoked));
  }
  return within(timer_, runtime_.services().settings.deadlines.git, "the other server did not finish",
                pass_outside(repositories_.outside(), catalog_.vm(vm)->getTenant(),
                             remote_of(*grant, catalog_.vault()), request))
      .exclusiveJoin(kj::mv(revoked));
}

void GitServer::note_push(std::string_view pusher, const GitRequest& request) const {
  if (request.access == api::Access::WRITE && !request.advertises) {
    runtime_.services().log->info("{} pushes to {}", pusher, printable(request.repository.substr(1)));
  }
}

Message<records::Grant> GitServer::find_grant(const VmId& vm, const GitRequest& request) const {
  const storage::VmRecord record = catalog_.vm(vm);
  const std::string url = guest_origin() + request.repository;
  for (const auto grant : record->getGrants()) {
    if (view(grant.getInfo().getGuestUrl()) != url) {
      continue;
    }
    if (grant.getInfo().getAccess() < request.access) {
      fail(ErrorCode::PERMISSION_DENIED, "this VM may only read ", printable(request.repository.substr(1)));
    }
    return Message<records::Grant>(grant);
  }
  fail(ErrorCode::PERMISSION_DENIED, "this VM has no grant for ", printable(request.repository.substr(1)));
}

// Each change of a VM's grants is an event.
kj::Promise<void> GitServer::fail_when_revoked(const VmId& vm, const GitRequest& request) {
  return runtime_.when_new_events().then([this, vm, &request] {
    std::ignore = find_grant(vm, request);
    return fail_when_revoked(vm, request);
  });
}

}  // namespace ramet
