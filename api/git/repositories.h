// The repositories that a node hosts: their making, their pushes and their end.
#pragma once

#include "ramet/api/git/outside.h"
#include "ramet/api/git/overwritten.h"
#include "ramet/storage/catalog/repository_files.h"

namespace ramet {

using RepositoryInfo = Message<api::RepositoryInfo>;

// What a revision stands for at this moment.
struct Revision {
  std::string commit;  // Empty in a repository without any.
  std::string branch;  // If it names one.
  bool may_have_submodules = true;
};

// A request to `git receive-pack`.
struct Push {
  std::string protocol;
  bool guards_default_branch = false;
  kj::AsyncInputStream& body;
};

// A node's hosted repositories. git keeps their files, and after each change the catalog gets their size and
// a copy of their refs. It is for the I/O thread.
class Repositories {
 public:
  // Clears up after the last node.
  explicit Repositories(Runtime& runtime);

  // Until the node's bucket has the repository as it is now.
  kj::Promise<void> sync(const RepositoryId& id);

  Git& git() { return git_; }
  Outside& outside() { return outside_; }

  [[nodiscard]] Git::Call call(const RepositoryInfo& repository, std::vector<std::string> arguments) const;
  [[nodiscard]] RepositoryInfo with_url(api::RepositoryInfo::Reader info) const;

  Async<RepositoryInfo> create(std::string tenant, Message<api::Tenant::CreateRepositoryParams> wishes);
  kj::Promise<void> remove(const RepositoryId& id);

  // These throw `notFound`.
  Async<Revision> resolve(RepositoryInfo repository, std::string revision);
  Async<Revision> resolve(std::string tenant, Remote remote, std::string revision);

  // The same as the first, and finds out whether the commit has submodules.
  Async<Revision> resolve_checkout(RepositoryInfo repository, std::string revision);

  // In a cluster, for the repositories of other nodes.
  using Resolver = std::function<kj::Promise<Revision>(const RepositoryId&, const std::string& revision)>;
  void resolve_elsewhere_with(Resolver resolver) { resolver_ = std::move(resolver); }

  kj::Promise<uint64_t> sync_and_measure(const RepositoryId& id);
  kj::Promise<void> remove_unless_recorded(const RepositoryId& id);  // Or in a hand-over.

  // Fails if the tenant or the node is over its quota, or the disk is at its floor.
  kj::Promise<void> make_space(const std::string& tenant);

  // Frees the space of what was overwritten more than 30 days ago, if there is any.
  Async<void> drop_expired(RepositoryInfo repository);

  // Runs `git receive-pack`, and yields its report when the push is durable and has its event.
  Async<std::string> receive(RepositoryInfo repository, Push push);

  Async<void> restore(RepositoryInfo repository, OverwrittenRef ref);

 private:
  struct Stock {
    storage::Refs refs;
    std::string default_branch;
  };

  Async<void> fill(RepositoryInfo repository, Message<api::RepositoryOrigin> origin,
                   std::shared_ptr<void> keepsake);
  [[nodiscard]] Git::Call writer(const RepositoryInfo& repository, std::vector<std::string> arguments) const;

  // Runs a call that carries out these commands, as a push.
  Async<std::string> change_refs(RepositoryInfo repository, std::vector<RefCommand> commands,
                                 Git::Call changing, Git::Feeder feed);

  Async<Stock> take_stock(RepositoryInfo repository);

  // Applies the quotas to a call that writes.
  void limit(Git::Call& writer) const;

  // Closes so many open pushes. Those of one repository take turns, so that the latest stock is recorded
  // last.
  kj::Promise<void> settle(const RepositoryId& id, uint32_t pushes);
  Async<void> settle_now(RepositoryId id, uint32_t pushes);

  // `then` runs once the last copy of the keepsake is gone, whether or not anybody waits for the promise.
  std::pair<std::shared_ptr<void>, kj::Promise<void>> afterwards(std::function<kj::Promise<void>()> then);

  Runtime& runtime_;
  storage::Catalog& catalog_;
  storage::RepositoryFiles files_;
  Outside outside_;
  Resolver resolver_;
  std::set<RepositoryId> settling_;
  Condition settled_;
  Git git_;
  kj::TaskSet tasks_{ignore_failures()};
};

// Throws `invalidArgument` for what git would take for something else.
void require_valid_revision(std::string_view revision);

}  // namespace ramet
