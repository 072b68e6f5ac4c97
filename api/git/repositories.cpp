#include "ramet/api/git/repositories.h"

#include <algorithm>

#include "ramet/actors/node/bucket_work.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/api/gateway/preview_address.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/repositories.h"
#include "ramet/storage/catalog/git_refs.h"

namespace ramet {
namespace {

using storage::RepositoryRecord;
using storage::Transaction;

constexpr size_t kMaxRevisionBytes = 255;

// Stands for a tenant, so that the node's own questions wait for none.
constexpr const char* kNode = "";

// Requests that waited side by side have all found room before.
void require_room(const Services& services, const std::string& tenant, uint64_t new_bytes) {
  const uint64_t quota = services.settings.quota_bytes;
  const uint64_t limit = services.storage_limit(tenant);
  if (quota > 0 && services.catalog.stored_bytes() > quota) {
    fail(ErrorCode::NO_CAPACITY, "the store has grown beyond storage.quota meanwhile");
  }
  if (std::max(services.catalog.stored_bytes(tenant), new_bytes) > limit) {
    fail(ErrorCode::QUOTA_EXCEEDED, "this doesn't fit into the storage quota of ", format_bytes(limit));
  }
}

// Lines of an object's id, or of "ref: TARGET", then a tab and a name.
storage::Refs parse_refs(std::string_view lines) {
  storage::Refs refs;
  while (!lines.empty()) {
    const std::string_view object = take_field(lines, '\t');
    refs.emplace(take_field(lines, '\n'), object);
  }
  return refs;
}

std::string branch_in(std::string_view head) {
  const std::string prefix = concat("ref: ", kBranches);
  return head.starts_with(prefix) ? std::string(head.substr(prefix.size(), head.find('\n') - prefix.size()))
                                  : "";
}

Failure unknown_revision(std::string_view repository, std::string_view revision) {
  return {ErrorCode::NOT_FOUND,
          concat("the repository ", repository, " has no revision '", printable(revision), "'")};
}

}  // namespace

void require_valid_revision(std::string_view revision) {
  if (revision.size() > kMaxRevisionBytes || printable(revision) != revision ||
      revision.find(':') != std::string_view::npos || revision.starts_with('-') ||
      revision.starts_with('^')) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(revision), "' can't be a revision");
  }
}

Repositories::Repositories(Runtime& runtime)
    : runtime_(runtime),
      catalog_(runtime.services().catalog),
      files_(catalog_.home()),
      outside_(runtime),
      git_(runtime.host().io, runtime.services().settings) {
  for (const RepositoryId& id : files_.list()) {
    if (const auto record = catalog_.find_repository(id); !record && !catalog_.is_in_handover(id.str())) {
      files_.remove(id);
    } else if (record && (*record)->getOpenPushes() > 0) {
      files_.remove_leftovers(id);
      tasks_.add(settle(id, (*record)->getOpenPushes()));
    }
  }
}

Git::Call Repositories::call(const RepositoryInfo& repository, std::vector<std::string> arguments) const {
  return {repository->getTenant(), files_.path_of(RepositoryId(repository->getId())), std::move(arguments)};
}

Git::Call Repositories::writer(const RepositoryInfo& repository, std::vector<std::string> arguments) const {
  Git::Call writing = call(repository, std::move(arguments));
  writing.writable = writing.repository;
  return writing;
}

RepositoryInfo Repositories::with_url(api::RepositoryInfo::Reader info) const {
  const std::string& gateway = runtime_.services().settings.preview_url;
  return RepositoryInfo(info).with([&](auto root) {
    if (!gateway.empty()) {
      root.setUrl(concat(PreviewSite::parse(gateway).git_origin(), "/", view(info.getTenant()), "/",
                         view(info.getName()), ".git"));
    }
  });
}

kj::Promise<void> Repositories::sync(const RepositoryId& id) {
  return sync_thing(runtime_, id.str());
}

kj::Promise<void> Repositories::make_space(const std::string& tenant) {
  return runtime_.ask_node(Message<msg::MakeSpace>::build([&](auto root) { root.setTenant(tenant); }))
      .then([this](auto&& /*done*/) { runtime_.services().disk.require_room("more in repositories"); });
}

Async<RepositoryInfo> Repositories::create(std::string tenant,
                                           Message<api::Tenant::CreateRepositoryParams> wishes) {
  require_valid_repository_name(wishes->getName());
  const IdempotentResult wanted =
      blank_result(tenant, wishes->getIdempotencyKey(), "repository " + fingerprint(wishes));
  const Idempotency::Claim claim = co_await runtime_.host().idempotency.claim(wanted);
  if (claim.earlier) {
    co_return RepositoryInfo((*claim.earlier)->getRepository());
  }
  const RepositoryId id = RepositoryId::generate();
  const auto blank = RepositoryInfo::build([&](auto root) {
    root.setId(id.str());
    root.setName(wishes->getName().size() > 0 ? std::string(wishes->getName()) : id.str());
    root.setTenant(tenant);
    root.setCreatedUnixNanos(unix_nanos_now());
  });
  catalog_.require_free_repository_name(tenant, view(blank->getName()));
  co_await make_space(tenant);

  auto clearing = afterwards([this, id] { return remove_unless_recorded(id); });
  RepositoryInfo made;
  std::optional<Failure> failure;
  try {
    auto filling = fill(blank, Message<api::RepositoryOrigin>(wishes->getOrigin()), clearing.first);
    co_await kj::mv(filling);
    const Stock stock = co_await take_stock(blank);
    const uint64_t stored_bytes = co_await sync_and_measure(id);
    const auto record = RepositoryRecord::build([&](auto root) {
      root.setInfo(*blank);
      root.getInfo().setDefaultBranch(stock.default_branch);
      root.getInfo().setStoredBytes(stored_bytes);
    });
    const std::string name = blank->getName();
    co_await runtime_.host().claim_name(RepositoryKind::kPrefix, tenant, name);
    made = RepositoryInfo(record->getInfo());
    auto recording = runtime_.commit([&services = runtime_.services(), wanted, record, stock,
                                      hold = claim.hold](Transaction& transaction) {
      require_room(services, wanted->getTenant(), record->getInfo().getStoredBytes());
      storage::add_repository(transaction, record, stock.refs);
      storage::put_result(transaction, wanted.with([&](auto root) { root.setRepository(record->getInfo()); }),
                          unix_nanos_now());
    });
    co_await kj::mv(recording);
  } catch (...) {
    failure = current_failure();
  }
  clearing.first.reset();
  co_await kj::mv(clearing.second);
  if (failure) {
    fail(failure->code, failure->message);
  }
  co_return made;
}

Async<void> Repositories::fill(RepositoryInfo repository, Message<api::RepositoryOrigin> origin,
                               std::shared_ptr<void> keepsake) {
  const std::string tenant = repository->getTenant();
  const std::string path = files_.path_of(RepositoryId(repository->getId()));
  const auto clone_of = [&](const std::string& source) {
    return Git::Call{
        tenant, "", {"clone", "--quiet", "--bare", "--no-local", "--template=", "--", source, path}};
  };
  Git::Call making = call(repository, {"init", "--quiet", "--bare", "--template=", "--initial-branch=main"});
  if (origin->isFork()) {
    const RepositoryId source(catalog_.repository(tenant, view(origin->getFork()))->getInfo().getId());
    std::ignore = catalog_.repository(source);  // It may have gone to another node.
    making = clone_of(files_.path_of(source));
    making.settings.emplace_back("protocol.file.allow", "always");
    making.readable.push_back(files_.path_of(source));
  } else if (origin->isRemote()) {
    auto following = outside_.follow_redirects(tenant, Remote::parse(origin->getRemote()));
    const Remote remote = co_await kj::mv(following);
    auto aiming = outside_.aim(clone_of(remote.url()), remote);
    making = co_await kj::mv(aiming);
  } else if (!origin->isEmpty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that origin of a repository");
  }
  making.settings.emplace_back("init.defaultBranch", "main");
  limit(making);
  making.keepsake = std::move(keepsake);
  making.writable = path;
  auto preparing = runtime_.executor().run(Queue::kCommits, [files = files_, path] {
    files.prepare();
    fs::create_directory(path);
  });
  co_await kj::mv(preparing);
  auto running = git_.ask(std::move(making));
  co_await kj::mv(running);
}

void Repositories::limit(Git::Call& writer) const {
  const Services& services = runtime_.services();
  const uint64_t max_bytes = std::min(api::MAX_PACK_BYTES, services.storage_limit(writer.tenant));
  // A push may also repack all that its repository has.
  if (writer.arguments.front() == "receive-pack") {
    writer.settings.emplace_back("receive.maxInputSize", concat(max_bytes));
  } else {
    writer.max_file_bytes = max_bytes;
  }
  writer.precondition = [&services, tenant = writer.tenant] { require_room(services, tenant, 0); };
  writer.invariant = [&services] { services.disk.require_room("more in repositories"); };
}

Async<Repositories::Stock> Repositories::take_stock(RepositoryInfo repository) {
  const RepositoryId id(repository->getId());
  const auto ask = [&](std::vector<std::string> arguments) {
    Git::Call own = writer(repository, std::move(arguments));
    own.tenant = kNode;
    return git_.ask(std::move(own));
  };
  auto listing = ask({"for-each-ref", "--format=%(objectname)%09%(refname)"});
  const std::string listed = co_await kj::mv(listing);
  Stock stock;
  stock.refs = parse_refs(listed);
  stock.default_branch = branch_in(read_file(files_.path_of(id) / "HEAD"));
  const auto first = stock.refs.lower_bound(std::string(kBranches));
  if (!stock.refs.contains(concat(kBranches, stock.default_branch)) && first != stock.refs.end() &&
      first->first.starts_with(kBranches)) {
    stock.default_branch = first->first.substr(kBranches.size());
    auto pointing = ask({"symbolic-ref", "HEAD", first->first});
    co_await kj::mv(pointing);
  }
  co_return stock;
}

kj::Promise<uint64_t> Repositories::sync_and_measure(const RepositoryId& id) {
  return runtime_.executor().run(Queue::kBulk, [files = files_, id] { return files.sync(id); });
}

kj::Promise<void> Repositories::remove(const RepositoryId& id) {
  auto deleted =
      runtime_.commit([id](Transaction& transaction) { storage::delete_repository(transaction, id); });
  return deleted.then([removed = remove_unless_recorded(id)]() mutable { return kj::mv(removed); });
}

kj::Promise<void> Repositories::remove_unless_recorded(const RepositoryId& id) {
  // In line with the commits, of which one may be about to record it.
  return runtime_.executor().run(Queue::kCommits, [&catalog = catalog_, files = files_, id] {
    // After a failed write, only the next node can tell.
    if (!catalog.is_in_handover(id.str()) && !catalog.find_repository(id) && !catalog.is_broken()) {
      files.remove(id);
    }
  });
}

Async<Revision> Repositories::resolve(RepositoryInfo repository, std::string revision) {
  require_valid_revision(revision);
  const RepositoryId id(repository->getId());
  if (resolver_ && !catalog_.find_repository(id)) {
    co_return co_await resolver_(id, revision);
  }
  Revision found;
  found.branch = revision.empty() ? std::string(repository->getDefaultBranch()) : revision;
  // A push is acknowledged only when the catalog has its refs, so a branch needs no git, unless one is open.
  found.commit = storage::find_ref(catalog_, id, concat(kBranches, found.branch));
  const bool is_branch = !found.commit.empty() || revision.empty();
  if (is_branch && (found.commit.empty() || catalog_.repository(id)->getOpenPushes() == 0)) {
    co_return found;
  }
  revision = is_branch ? concat(kBranches, found.branch) : revision;
  Git::Call parsing = call(repository, {"rev-parse", "--verify", "--quiet", revision + "^{commit}"});
  parsing.failure = unknown_revision(view(repository->getName()), revision);
  auto asking = git_.ask(std::move(parsing));
  const std::string answer = co_await kj::mv(asking);
  found.commit = answer.substr(0, answer.find('\n'));
  found.branch = is_branch ? found.branch : "";
  co_return found;
}

Async<Revision> Repositories::resolve_checkout(RepositoryInfo repository, std::string revision) {
  Revision found = co_await resolve(repository, revision);
  // Another node has looked already.
  if (!catalog_.find_repository(RepositoryId(repository->getId())) || found.commit.empty()) {
    co_return found;
  }
  Git::Call looking = call(repository, {"ls-tree", "--name-only", found.commit, ".gitmodules"});
  auto asking = git_.ask_once(std::move(looking));
  const Git::Answer listed = co_await kj::mv(asking);
  found.may_have_submodules = !listed->empty();
  co_return found;
}

Async<Revision> Repositories::resolve(std::string tenant, Remote remote, std::string revision) {
  require_valid_revision(revision);
  auto following = outside_.follow_redirects(tenant, remote);
  remote = co_await kj::mv(following);
  const std::string branch = concat(kBranches, revision);
  const std::string tag = "refs/tags/" + revision;
  const std::string peeled = tag + "^{}";
  Git::Call listing{
      tenant, "", {"ls-remote", "--symref", "--", remote.url(), "HEAD", branch, tag, peeled, revision}};
  auto aiming = outside_.aim(std::move(listing), remote);
  listing = co_await kj::mv(aiming);
  auto asking = git_.ask(std::move(listing));
  const std::string listed = co_await kj::mv(asking);

  // HEAD's target comes first, on a line of its own.
  const std::string default_branch = branch_in(listed.substr(0, listed.find('\t')));
  storage::Refs refs =
      parse_refs(std::string_view(listed).substr(default_branch.empty() ? 0 : listed.find('\n') + 1));
  Revision found;
  if (revision.empty()) {
    found = {refs["HEAD"], refs["HEAD"].empty() ? "main" : default_branch};
  } else if (refs.contains(branch)) {
    found = {refs[branch], revision};
  } else {
    found.commit = revision;
    for (const std::string& name : {revision, tag, peeled}) {
      found.commit = refs.contains(name) ? refs[name] : found.commit;
    }
  }
  if (!found.commit.empty() && !is_object_id(found.commit)) {
    const Failure unknown = unknown_revision(remote.url(), revision);
    fail(unknown.code, unknown.message, "; a commit must be given in full");
  }
  co_return found;
}

std::pair<std::shared_ptr<void>, kj::Promise<void>> Repositories::afterwards(
    std::function<kj::Promise<void>()> then) {
  auto dropped = kj::newPromiseAndFulfiller<void>();
  auto finished =
      dropped.promise.catch_([](kj::Exception&& /*never_fulfilled*/) {}).then(std::move(then)).fork();
  tasks_.add(finished.addBranch());
  return {std::make_shared<kj::Own<kj::PromiseFulfiller<void>>>(kj::mv(dropped.fulfiller)),
          finished.addBranch()};
}

}  // namespace ramet
