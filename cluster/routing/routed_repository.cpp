// A repository on any node, for the API, for git and for specs.
#include "ramet/cluster/routing/routed_thing.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

class RoutedRepository final : public RoutedThing<api::Repository> {
 public:
  using RoutedThing::RoutedThing;

 private:
  // The URL leads to this node's gateway.
  kj::Promise<void> info(InfoContext context) override {
    const Locator::Attempt ask = [this, context](const std::string& node) {
      return forward(context, open_on(node), &api::Repository::Client::infoRequest);
    };
    return routing_.locator.at_owner(thing_, ask).then([this, context]() mutable {
      context.getResults().setInfo(*routing_.backend.repositories.with_url(context.getResults().getInfo()));
    });
  }

  api::Repository::Client open_on(const std::string& node) override {
    auto request = routing_.tenant_on(node).getRepositoryRequest();
    request.setIdOrName(thing_->id);
    return request.send().getRepository();
  }
};

// A request's body can be read only once, so this makes one attempt.
Async<void> serve_git(Routing& routing, RepositoryId id, const GitRequest& request) {
  const std::string any_tenant;
  const Locator::Location location = co_await routing.locator.locate(id.str(), any_tenant);
  if (location.node == routing.peers.self()) {
    co_await routing.backend.git_server.serve_here(id, request);
    co_return;
  }
  SinkStream stream;
  auto opening = routing.peers.members.peer(location.node).openGitRequest();
  opening.setRepository(id.str());
  opening.setGuardsDefaultBranch(request.guards_default_branch);
  opening.setOutput(stream.take_sink());
  auto opened = co_await opening.send();
  stream.join(opened.getInput(), done(opened.getStream().waitRequest().send()));
  co_await pass_to_node(stream, request);
}

}  // namespace

api::Repository::Client route_repository(Routing& routing, const std::string& id, const std::string& node) {
  return kj::heap<RoutedRepository>(routing, last_seen(id, node));
}

void route_git(Routing& routing) {
  routing.backend.git_server.route_with(
      [&routing](const RepositoryId& id, const GitRequest& request) -> kj::Promise<void> {
        return serve_git(routing, id, request);
      });
  routing.backend.repositories.resolve_elsewhere_with(
      [&routing](const RepositoryId& id, const std::string& revision) {
        const auto found = std::make_shared<Revision>();
        auto resolved = routing.locator.at_owner(
            last_seen(id.str()), [&routing, id, revision, found](const std::string& node) {
              auto request = routing.peers.members.peer(node).resolveRequest();
              request.setRepository(id.str());
              request.setRevision(revision);
              return request.send().then([found](auto response) {
                *found = {response.getCommit(), response.getBranch(), response.getMayHaveSubmodules()};
              });
            });
        return resolved.then([found] { return *found; });
      });
}

}  // namespace ramet
