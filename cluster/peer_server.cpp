
#include "ramet/actors/rules/queries.h"
#include "ramet/api/gateway/previews.h"
#include "ramet/api/rpc/tenant_server.h"
#include "ramet/cluster/cluster.h"
#include "ramet/cluster/moving/bucket_duties.h"
#include "ramet/cluster/moving/drain.h"
#include "ramet/cluster/moving/inheriting.h"
#include "ramet/cluster/moving/spread.h"
#include "ramet/cluster/moving/stored_things.h"
#include "ramet/storage/catalog/changes/usage.h"

namespace ramet {
namespace {

class PeerServer final : public CancellableServer<peer::Peer> {
 public:
  PeerServer(Moving& moving, Migrations& migrations, Drain& drain)
      : moving_(moving), migrations_(migrations), drain_(drain), runtime_(moving.backend.runtime) {}

 private:
  kj::Promise<void> find(FindContext context) override {
    const std::string id = context.getParams().getId();
    return answer(context, moving_.handovers.when_settled(id),
                  [this, id](auto results) { results.setTenant(moving_.backend.catalog.tenant_of(id)); });
  }

  kj::Promise<void> tenant(TenantContext context) override {
    const auto params = context.getParams();
    const Rights rights(params.getToken());
    context.getResults().setTenant(
        serve_tenant(moving_.backend, params.hasActsAs() ? rights.acting_as(params.getActsAs()) : rights));
    return kj::READY_NOW;
  }

  kj::Promise<void> previews(PreviewsContext context) override {
    context.getResults().setPreviews(make_previews(moving_.backend));
    return kj::READY_NOW;
  }

  kj::Promise<void> tree(TreeContext context) override {
    context.getResults().setPage(*list_tree(moving_.backend.catalog, context.getParams().getRequest()));
    return kj::READY_NOW;
  }

  kj::Promise<void> publish(PublishContext context) override {
    return answer(context, moving_.peers.registrar.publish(),
                  [](auto results, int64_t revision) { results.setRevision(revision); });
  }

  kj::Promise<void> catchUp(CatchUpContext context) override {
    return answer(context,
                  within<void>(moving_.backend.timer, moving_.backend.deadlines.peer, "etcd sent no news",
                               moving_.peers.mirror.catch_up(context.getParams().getRevision())),
                  [this](auto /*results*/) { moving_.peers.members.refresh(); });
  }

  kj::Promise<void> relay(RelayContext context) override {
    return moving_.relays.serve(
        context.getParams(), [context](auto agent) mutable { context.getResults().setAgent(kj::mv(agent)); });
  }

  kj::Promise<void> resolve(ResolveContext context) override {
    const auto params = context.getParams();
    const RepositoryInfo repository(
        moving_.backend.catalog.repository(RepositoryId(params.getRepository()))->getInfo());
    return answer(context, moving_.backend.repositories.resolve_checkout(repository, params.getRevision()),
                  [](auto results, const Revision& found) {
                    results.setCommit(found.commit);
                    results.setBranch(found.branch);
                    results.setMayHaveSubmodules(found.may_have_submodules);
                  });
  }

  kj::Promise<void> openGit(OpenGitContext context) override {
    const RepositoryId id(context.getParams().getRepository());
    answer_with_git(context, [&](auto stream) {
      return moving_.backend.git_server.serve_for(id, context.getParams().getGuardsDefaultBranch(),
                                                  kj::mv(stream));
    });
    return kj::READY_NOW;
  }

  kj::Promise<void> result(ResultContext context) override {
    return answer(
        context,
        runtime_.host().idempotency.result(context.getParams().getTenant(), context.getParams().getKey()),
        [](auto results, const std::optional<IdempotentResult>& result) {
          if (result) {
            results.setResult(**result);
          }
        });
  }

  kj::Promise<void> keepResults(KeepResultsContext context) override {
    const auto results = items_of(context.getParams().getResults());
    return runtime_.host().idempotency.keep({results.begin(), results.end()});
  }

  kj::Promise<void> inherit(InheritContext context) override {
    return runtime_.commit(
        [params = Message<InheritParams>(context.getParams())](storage::Transaction& transaction) {
          storage::add_to_meter(transaction, view(params->getTenant()), params->getMeter());
        });
  }

  kj::Promise<void> offer(OfferContext context) override {
    return answer(context, moving_.placement.own_offer(Need(context.getParams().getNeed())),
                  [](auto results, const Placement::Offer& own) {
                    results.setRoom(own.room);
                    results.setMissingBytes(own.missing_bytes);
                  });
  }

  kj::Promise<void> lend(LendContext context) override {
    const auto params = context.getParams();
    return answer(context, lend_snapshot(moving_, SnapshotId(params.getSnapshot()), params.getBorrower()),
                  [](auto results, const auto& keepsake) { results.setLoan(hold_of(keepsake)); });
  }

  kj::Promise<void> snapshotNeed(SnapshotNeedContext context) override {
    const SnapshotId id(
        moving_.backend.catalog.published(SnapshotId(context.getParams().getSnapshot()))->getId());
    context.getResults().setNeed(*need_of(storage::Catalog::View(moving_.backend.catalog), id));
    return kj::READY_NOW;
  }

  kj::Promise<void> migrate(MigrateContext context) override {
    const auto params = context.getParams();
    auto watcher = params.hasWatcher() ? std::optional(params.getWatcher()) : std::nullopt;
    return answer(context, migrations_.migrate(VmId(params.getVm()), params.getTarget(), kj::mv(watcher)),
                  [](auto results, const Migrations::Outcome& outcome) {
                    results.setInfo(*outcome.info);
                    results.setProgress(*outcome.progress);
                  });
  }

  kj::Promise<void> cancelMigration(CancelMigrationContext context) override {
    return migrations_.cancel(VmId(context.getParams().getVm()));
  }

  kj::Promise<void> relocate(RelocateContext context) override {
    return answer(context, migrations_.relocate(VmId(context.getParams().getVm())),
                  [](auto results, bool moved) { results.setMoved(moved); });
  }

  kj::Promise<void> spread(SpreadContext context) override {
    auto spreading = spread_forks(moving_, Message<msg::Fork>(context.getParams().getRequest()));
    return answer(context, moving_.peers.tasks.to_its_end<IdempotentResult>(kj::mv(spreading)),
                  [](auto results, const IdempotentResult& made) { results.setResult(*made); });
  }

  kj::Promise<void> drain(DrainContext context) override {
    const auto params = context.getParams();
    return answer(context,
                  drain_.follow(params.hasWatcher() ? std::optional(params.getWatcher()) : std::nullopt),
                  [](auto results, const auto& progress) { results.setProgress(*progress); });
  }

  kj::Promise<void> sync(SyncContext context) override {
    return sync_member(moving_, context.getParams().getThorough());
  }

  kj::Promise<void> awaitSent(AwaitSentContext context) override {
    const auto things = items_of(context.getParams().getThings());
    return answer(
        context, await_sent_here(moving_, {things.begin(), things.end()}),
        [](auto results, const auto& absent) { fill_texts(results.initAbsent(absent.size()), absent); });
  }

  kj::Promise<void> rescue(RescueContext context) override {
    auto rescuing = rescue_orphans(moving_, Message<RescueParams>(context.getParams()));
    return answer(
        context, moving_.peers.tasks.to_its_end<std::vector<std::string>>(kj::mv(rescuing)),
        [](auto results, const auto& taken) { fill_texts(results.initTaken(taken.size()), taken); });
  }

  template <typename Context, typename Promise, typename Fill>
  static kj::Promise<void> answer(Context& context, Promise work, Fill fill) {
    return fill_when_ready(context, kj::mv(work), fill);
  }

  template <typename Context, typename Value, typename Fill>
  static kj::Promise<void> fill_when_ready(Context& context, kj::Promise<Value>&& work, Fill fill) {
    if constexpr (std::is_void_v<Value>) {
      return work.then([context, fill]() mutable { fill(context.getResults()); });
    } else {
      return work.then([context, fill](Value value) mutable { fill(context.getResults(), value); });
    }
  }

  static peer::Hold::Client hold_of(std::shared_ptr<void> keepsake) {
    struct Hold final : peer::Hold::Server {
      std::shared_ptr<void> keepsake;
    };
    auto hold = kj::heap<Hold>();
    hold->keepsake = std::move(keepsake);
    return kj::mv(hold);
  }

  Moving& moving_;
  Migrations& migrations_;
  Drain& drain_;
  Runtime& runtime_;
};

}  // namespace

peer::Peer::Client serve_peer(Moving& moving, Migrations& migrations, Drain& drain) {
  return kj::heap<PeerServer>(moving, migrations, drain);
}

}  // namespace ramet
