#include "ramet/api/e2b/builds.h"

#include "ramet/api/e2b/rest.h"

namespace ramet::e2b {
namespace {

// Builds and uploads are kept here, so the node's own API doesn't check the token's scope for them.
std::string tenant_of(const RestCall& call) {
  const auto scope = call.caller.token->getScope();
  if (!scope.isTenant() && !scope.isAdmin()) {
    fail(ErrorCode::PERMISSION_DENIED, "only a key for a whole tenant builds templates");
  }
  return call.caller.token->getTenant();
}

[[noreturn]] void fail_as_unknown(const std::string& build) {
  fail(ErrorCode::NOT_FOUND, "this node knows no build '", printable(build), "'");
}

}  // namespace

Build& Builds::add(const std::string& tenant, Fields& request) {
  std::list<Kept>& builds = of_tenants_[tenant];
  Build& build = builds.emplace_back(request, timer_.now()).build;
  if (builds.size() > kMaxKept) {
    builds.erase(std::ranges::find_if(builds, [](const Kept& kept) { return !kept.build.is_running(); }));
  }
  return build;
}

Build* Builds::find(const std::string& tenant, const std::string& id) {
  std::list<Kept>& builds = of_tenants_[tenant];
  const auto found = std::ranges::find_if(builds, [&](const Kept& kept) { return kept.build.id() == id; });
  return found == builds.end() ? nullptr : &found->build;
}

void Builds::require_room_to_run(const std::string& tenant) {
  const size_t running =
      std::ranges::count_if(of_tenants_[tenant], [](const Kept& kept) { return kept.build.is_running(); });
  if (running >= kMaxRunning) {
    fail(ErrorCode::QUOTA_EXCEEDED, "a tenant may run ", kMaxRunning, " builds at once on a node");
  }
}

Async<void> Builds::sweep() {
  for (;;) {
    co_await timer_.afterDelay(1 * kj::MINUTES);
    uploads_.drop_old();
    for (auto& [tenant, builds] : of_tenants_) {
      builds.remove_if([this](const Kept& kept) {
        return !kept.build.is_running() && timer_.now() - kept.made > kKeptTime;
      });
    }
    std::erase_if(of_tenants_, [](const auto& entry) { return entry.second.empty(); });
  }
}

Async<Answer> request_build(RestCall& call) {
  const Build& build = call.builds.add(tenant_of(call), call.request);
  Answer answer{202};
  answer.content["templateID"] = build.name();
  answer.content["buildID"] = build.id();
  answer.content["public"] = false;
  answer.content["names"] = answer.content["aliases"] = std::vector<std::string>(1, build.name());
  answer.content["tags"] = build.tags();
  co_return answer;
}

Async<Answer> offer_upload(RestCall& call) {
  const std::string tenant = tenant_of(call);
  Uploads& uploads = call.builds.uploads();
  Answer answer{201};
  answer.content["url"] = concat(call.node.site.scheme(), "://", call.exchange.head()["Host"], "/uploads/",
                                 uploads.expect(tenant, call.ids[1]));
  answer.content["present"] = uploads.find(tenant, call.ids[1]) != nullptr;
  co_return answer;
}

Async<Answer> start_build(RestCall& call) {
  const std::string tenant = tenant_of(call);
  Build* build = call.builds.find(tenant, call.ids[1]);
  if (build == nullptr) {
    fail_as_unknown(call.ids[1]);
  }
  call.builds.require_room_to_run(tenant);
  build->start(call.node.options, call.caller.tenant, call.request,
               [&](const std::string& hash) { return call.builds.uploads().find(tenant, hash); });
  co_return Answer{202};
}

Async<Answer> show_build(RestCall& call) {
  if (const Build* build = call.builds.find(tenant_of(call), call.ids[1])) {
    co_return Answer{200, build->describe(call.exchange.number_in_query("logsOffset").value_or(0))};
  }
  // Its log is gone, or on another node.
  const TemplateName name{call.ids[0], call.ids[1]};
  if (const Snapshots editions = co_await find_editions(call.caller.tenant, name); editions.empty()) {
    fail_as_unknown(call.ids[1]);
  }
  Answer answer{200};
  answer.content["templateID"] = name.name;
  answer.content["buildID"] = name.tag;
  answer.content["status"] = "ready";
  answer.content["logs"] = answer.content["logEntries"] = Json::array();
  co_return answer;
}

}  // namespace ramet::e2b
