#include "ramet/api/gateway/previews.h"
#include "ramet/cluster/routing/routed.h"

namespace ramet {
namespace {

// Passes calls to a capability of the thing's node.
template <typename Interface>
class Routed : public Interface::Server {
 public:
  using Client = typename Interface::Client;

  Routed(Cluster& cluster, LastSeen thing) : cluster_(cluster), thing_(std::move(thing)) {}
  virtual ~Routed() noexcept(false) = default;

 protected:
  virtual Client open_on(const std::string& node) = 0;

  template <typename Context, typename Method>
  kj::Promise<void> pass(Context context, Method method) {
    allow_cancellation(context);
    return cluster_.locator.at_owner(thing_, [this, context, method](const std::string& node) {
      return forward(context, open_on(node), method);
    });
  }

  // Its name is free everywhere by the answer.
  template <typename Context>
  kj::Promise<void> pass_deletion(Context context) {
    return pass(context, &Client::deleteRequest).then([this] {
      return try_to_publish(cluster_, thing_->node);
    });
  }

  Cluster& cluster_;
  LastSeen thing_;
};

class RoutedFiles final : public Routed<api::Files> {
 public:
  RoutedFiles(Cluster& cluster, LastSeen vm, std::string user)
      : Routed(cluster, std::move(vm)), user_(std::move(user)) {}

 private:
  kj::Promise<void> read(ReadContext context) override { return use(context, &Client::readRequest); }
  kj::Promise<void> write(WriteContext context) override { return use(context, &Client::writeRequest); }
  kj::Promise<void> stat(StatContext context) override { return use(context, &Client::statRequest); }
  kj::Promise<void> list(ListContext context) override { return use(context, &Client::listRequest); }
  kj::Promise<void> makeDirectory(MakeDirectoryContext context) override {
    return use(context, &Client::makeDirectoryRequest);
  }
  kj::Promise<void> makeLink(MakeLinkContext context) override {
    return use(context, &Client::makeLinkRequest);
  }
  kj::Promise<void> setMode(SetModeContext context) override { return use(context, &Client::setModeRequest); }
  kj::Promise<void> rename(RenameContext context) override { return use(context, &Client::renameRequest); }
  kj::Promise<void> remove(RemoveContext context) override { return use(context, &Client::removeRequest); }
  kj::Promise<void> watch(WatchContext context) override { return use(context, &Client::watchRequest); }

  // The capability has a worker in the guest, so it is kept for as long as it works.
  Client open_on(const std::string& node) override {
    if (node != std::exchange(node_, node)) {
      auto request = vm_on(cluster_, node, thing_->id).filesRequest();
      request.setUser(user_);
      files_ = request.send().getFiles();
    }
    return files_;
  }

  template <typename Context, typename Method>
  kj::Promise<void> use(Context context, Method method) {
    return pass(context, method).catch_([this](kj::Exception&& failure) {
      if (const ErrorCode code = to_failure(failure).code;
          code == ErrorCode::UNAVAILABLE || code == ErrorCode::NOT_FOUND) {
        node_.clear();
      }
      kj::throwFatalException(kj::mv(failure));
    });
  }

  std::string user_;
  std::string node_;
  Client files_ = nullptr;
};

class RoutedSnapshot final : public Routed<api::Snapshot> {
 public:
  using Routed::Routed;

 private:
  kj::Promise<void> info(InfoContext context) override { return pass(context, &Client::infoRequest); }
  kj::Promise<void> exportTo(ExportToContext context) override {
    return pass(context, &Client::exportToRequest);
  }
  kj::Promise<void> delete_(DeleteContext context) override { return pass_deletion(context); }

  Client open_on(const std::string& node) override {
    auto request = cluster_.tenant_on(node).getSnapshotRequest();
    request.setIdOrName(thing_->id);
    return request.send().getSnapshot();
  }
};

class RoutedRepository final : public Routed<api::Repository> {
 public:
  using Routed::Routed;

 private:
  kj::Promise<void> info(InfoContext context) override {
    return pass(context, &Client::infoRequest).then([this, context]() mutable {
      context.getResults().setInfo(*cluster_.backend.repositories.with_url(context.getResults().getInfo()));
    });
  }

  kj::Promise<void> delete_(DeleteContext context) override { return pass_deletion(context); }
  kj::Promise<void> listBranches(ListBranchesContext context) override {
    return pass(context, &Client::listBranchesRequest);
  }
  kj::Promise<void> listCommits(ListCommitsContext context) override {
    return pass(context, &Client::listCommitsRequest);
  }
  kj::Promise<void> listTree(ListTreeContext context) override {
    return pass(context, &Client::listTreeRequest);
  }
  kj::Promise<void> readFile(ReadFileContext context) override {
    return pass(context, &Client::readFileRequest);
  }
  kj::Promise<void> diff(DiffContext context) override { return pass(context, &Client::diffRequest); }
  kj::Promise<void> listOverwritten(ListOverwrittenContext context) override {
    return pass(context, &Client::listOverwrittenRequest);
  }
  kj::Promise<void> restore(RestoreContext context) override {
    return pass(context, &Client::restoreRequest);
  }

  Client open_on(const std::string& node) override {
    auto request = cluster_.tenant_on(node).getRepositoryRequest();
    request.setIdOrName(thing_->id);
    return request.send().getRepository();
  }
};

class RoutedPreviews final : public previews::Previews::Server {
 public:
  explicit RoutedPreviews(Cluster& cluster) : cluster_(cluster), own_(make_previews(cluster.backend)) {}

 private:
  using Client = previews::Previews::Client;

  kj::Promise<void> open(OpenContext context) override {
    allow_cancellation(context);
    const LastSeen thing = last_seen(VmId(context.getParams().getVm()).str());
    thing->search = Locator::Search::kQuick;
    auto opened = cluster_.locator.at_owner(thing, [this, context](const std::string& node) {
      return forward(context, cluster_.members.peer(node).previewsRequest().send().getPreviews(),
                     &Client::openRequest);
    });
    // This node knows what a visitor may be told of a VM that doesn't exist.
    return opened.catch_([this, context](kj::Exception&& failure) {
      return to_failure(failure).code == ErrorCode::NOT_FOUND ? forward(context, own_, &Client::openRequest)
                                                              : kj::mv(failure);
    });
  }

  kj::Promise<void> openGit(OpenGitContext context) override {
    allow_cancellation(context);
    return forward(context, own_, &Client::openGitRequest);
  }

  Cluster& cluster_;
  Client own_;
};

// A request's body can be read only once, so this makes one attempt.
Async<void> serve_git(Cluster& cluster, RepositoryId id, const GitRequest& request) {
  const std::string any_tenant;
  const Locator::Location location = co_await cluster.locator.locate(id.str(), any_tenant);
  if (location.node == cluster.self()) {
    co_await cluster.backend.git_server.serve_here(id, request);
    co_return;
  }
  SinkStream stream;
  auto opening = cluster.members.peer(location.node).openGitRequest();
  opening.setRepository(id.str());
  opening.setGuardsDefaultBranch(request.guards_default_branch);
  opening.setOutput(stream.take_sink());
  auto opened = co_await opening.send();
  stream.join(opened.getInput(), done(opened.getStream().waitRequest().send()));
  co_await pass_to_node(stream, request);
}

}  // namespace

api::Files::Client route_files(Cluster& cluster, LastSeen vm, std::string user) {
  return kj::heap<RoutedFiles>(cluster, std::move(vm), std::move(user));
}

api::Snapshot::Client route_snapshot(Cluster& cluster, const std::string& id, const std::string& node) {
  return kj::heap<RoutedSnapshot>(cluster, last_seen(id, node));
}

api::Repository::Client route_repository(Cluster& cluster, const std::string& id, const std::string& node) {
  return kj::heap<RoutedRepository>(cluster, last_seen(id, node));
}

previews::Previews::Client route_previews(Cluster& cluster) {
  return kj::heap<RoutedPreviews>(cluster);
}

void route_repositories(Cluster& cluster) {
  cluster.backend.git_server.route_with(
      [&cluster](const RepositoryId& id, const GitRequest& request) -> kj::Promise<void> {
        return serve_git(cluster, id, request);
      });
  cluster.backend.repositories.resolve_elsewhere_with(
      [&cluster](const RepositoryId& id, const std::string& revision) {
        const auto found = std::make_shared<Revision>();
        auto resolved = cluster.locator.at_owner(
            last_seen(id.str()), [&cluster, id, revision, found](const std::string& node) {
              auto request = cluster.members.peer(node).resolveRequest();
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
