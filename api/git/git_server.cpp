#include "ramet/api/git/git_server.h"

#include <kj/encoding.h>

#include "ramet/actors/rules/grants.h"

namespace ramet {
namespace {

constexpr auto kRequestHeadDeadline = 60 * kj::SECONDS;

std::pair<unsigned, const char*> status_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::INVALID_ARGUMENT:
      return {400, "Bad Request"};
    case ErrorCode::UNAUTHENTICATED:
      return {401, "Unauthorized"};
    case ErrorCode::PERMISSION_DENIED:
      return {403, "Forbidden"};
    case ErrorCode::NOT_FOUND:
      return {404, "Not Found"};
    case ErrorCode::REMOTE_FAILED:
      return {502, "Bad Gateway"};
    case ErrorCode::QUOTA_EXCEEDED:
    case ErrorCode::NO_CAPACITY:
      return {507, "Insufficient Storage"};
    default:
      return {503, "Service Unavailable"};
  }
}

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

class GitServer::Conversation final : public kj::HttpService, public kj::HttpServerErrorHandler {
 public:
  Conversation(kj::Timer& timer, const GitHeaders& ids, Handler handler)
      : ids_(ids), handler_(std::move(handler)), server_(timer, *ids.table, *this, settings()) {}

  kj::Promise<void> run(kj::Own<kj::AsyncIoStream> stream) { return server_.listenHttp(kj::mv(stream)); }

 private:
  kj::HttpServerSettings settings() {
    kj::HttpServerSettings settings;
    settings.headerTimeout = settings.pipelineTimeout = kRequestHeadDeadline;
    settings.errorHandler = *this;
    return settings;
  }

  kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr url, const kj::HttpHeaders& headers,
                            kj::AsyncInputStream& body, Response& response) override {
    return kj::evalNow([&] {
      auto parsed = kj::heap<GitRequest>(method, view(url), ids_, headers, body, response);
      auto served = handler_(*parsed);
      return served.attach(kj::mv(parsed));
    });
  }

  // Without a response, the answer has begun, and breaks off with the connection.
  kj::Promise<void> handleApplicationError(kj::Exception exception, kj::Maybe<Response&> response) override {
    KJ_IF_MAYBE (unanswered, response) {
      const Failure failure = to_failure(exception);
      const auto [status, reason] = status_for(failure.code);
      auto text = kj::str("ramet: ", failure.message.c_str(), "\n");
      kj::HttpHeaders headers(*ids_.table);
      headers.set(kj::HttpHeaderId::CONTENT_TYPE, "text/plain; charset=utf-8");
      headers.add("X-Content-Type-Options", "nosniff");
      if (failure.code == ErrorCode::UNAUTHENTICATED) {
        headers.set(ids_.authenticate, "Basic realm=\"Ramet\"");
      }
      auto body = unanswered->send(status, reason, headers, text.size());
      auto written = body->write(text.begin(), text.size());
      return written.attach(kj::mv(body), kj::mv(text));
    }
    return kj::READY_NOW;
  }

  const GitHeaders& ids_;
  Handler handler_;
  kj::HttpServer server_;
};

GitServer::GitServer(Runtime& runtime, Logins& logins, Repositories& repositories)
    : runtime_(runtime),
      catalog_(runtime.services().catalog),
      timer_(runtime.timer()),
      logins_(logins),
      repositories_(repositories) {
  runtime_.host().vmms.callers().set_handler([this](const VmId& vm, kj::Own<kj::AsyncIoStream> stream) {
    return converse(kj::mv(stream), [this, vm](GitRequest& request) { return serve_by_grant(vm, request); });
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
  auto conversation = kj::heap<Conversation>(timer_, headers_, std::move(handler));
  auto ended = conversation->run(kj::mv(stream));
  return ended.attach(kj::mv(conversation));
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
