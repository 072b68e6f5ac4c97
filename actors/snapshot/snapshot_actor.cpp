#include "ramet/actors/snapshot/snapshot_actor.h"

#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/snapshots.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

// Enough to keep the host's CPUs busy, and few enough that each start meets its deadline.
constexpr size_t kMaxStartsAtOnce = 32;

class Snapshot : public ActorState<SnapshotActor> {
 public:
  Snapshot(SnapshotActor::pointer self, Context context, SnapshotId id)
      : ActorState(self, std::move(context)), id_(std::move(id)) {}

  Task<msg::StartedVms> handle(Message<msg::StartVms> request) {
    if (const storage::Manifest manifest = catalog().snapshot(id_); manifest->getDurable()) {
      const auto fetching = fetch_layers(manifest->getDisk(), manifest->getMemory());
      co_await fetching;
      co_await verify_memory_to_run(manifest);
    }
    Batch batch{request};
    std::vector<Task<Done>> workers;
    while (workers.size() < std::min<size_t>(kMaxStartsAtOnce, request->getVms().size())) {
      workers.push_back(start_next(batch));
    }
    for (const auto& worker : workers) {
      co_await worker;
    }
    if (batch.failure) {
      for (const auto& started : batch.started) {
        abandon(*started);
      }
      fail(batch.failure->code, batch.failure->message);
    }
    co_return Message<msg::StartedVms>::build(
        [&](auto started_vms) { fill_structs(started_vms.initVms(batch.started.size()), batch.started); });
  }

  Task<Done> handle(Message<msg::Persist> request) {
    bool keeps_keeper = false;
    KJ_DEFER(if (!keeps_keeper) { release_keepers({id_}); });
    DiskSpace& disk = services().disk;
    const uint64_t most_bytes = disk.bytes_to_store(catalog().snapshot(id_)->getSize().getMemoryBytes());
    const DiskSpace::Claim room =
        request->getIsSuspension() ? nullptr : disk.claim("the snapshot", most_bytes);
    std::string base_snapshot;
    // From here on the manifest itself keeps its base, which may else be merged away.
    commit(Durability::kDeferred, [&](Transaction& transaction) {
      storage::put_snapshot(transaction, transaction.snapshot(id_).with([&](auto root) {
        if (root.getParent().size() > 0 &&
            transaction.snapshot(SnapshotId(root.getParent().asReader()))->getDurable()) {
          base_snapshot = root.getParent().asReader();
        }
        root.setMemory(transaction.base_memory(id_));
        root.setParent("");
      }));
    });
    const Keepers::Base base{catalog().snapshot(id_)->getMemory(), base_snapshot};
    const auto storing =
        effect<msg::Stored>([id = id_, base](Host& host) { return host.keepers.store(id, base); });
    record_memory(co_await storing);

    if (request->getIsSuspension()) {
      disk.note_suspension();
    }
    keeps_keeper = request->getKeepsKeeper();
    co_return {};
  }

  Task<records::IdempotentResult> handle(Message<msg::Publish> request) {
    const std::string tenant = request->getResult().getTenant();
    if (const std::string name = request->getWishes().getName();
        services().settings.is_clustered && !name.empty() && !replaces_image(tenant, request->getWishes())) {
      const auto claiming =
          effect([tenant, name](Host& host) { return host.claim_name(SnapshotKind::kPrefix, tenant, name); });
      co_await claiming;
    }
    const storage::Manifest manifest = catalog().snapshot(id_);
    const auto info = storage::SnapshotInfo(request->getWishes()).with([&](auto root) {
      root.setId(id_.str());
      root.setTenant(tenant);
      root.setVm(manifest->getVm());
      root.setSize(manifest->getSize());
      root.setCreatedUnixNanos(manifest->getCreatedUnixNanos());
      root.setHasMemory(manifest->getMemory().size() > 0);
    });
    const auto result =
        IdempotentResult(request->getResult()).with([&](auto root) { root.setSnapshot(*info); });
    commit(Durability::kSynced, [&](Transaction& transaction) {
      storage::publish_snapshot(transaction, info);
      storage::put_result(transaction, result, unix_nanos_now());
    });
    if (info->hasImage()) {
      log().info("{} added as the image {} of {}", id_.str(), view(info->getImage().getName()), tenant);
    } else {
      log().info("{} taken of {}", id_.str(), view(manifest->getVm()));
    }
    co_return result;
  }

  Task<Done> handle(Message<api::Snapshot::DeleteParams> /*request*/) {
    commit(Durability::kSynced,
           [&](Transaction& transaction) { storage::unpublish_snapshot(transaction, id_); });
    log().info("{} deleted", id_.str());
    co_return {};
  }

 private:
  struct Batch {
    Message<msg::StartVms> request;
    unsigned next = 0;
    std::vector<Message<msg::Launched>> started{};
    std::optional<Failure> failure{};
  };

  [[nodiscard]] bool replaces_image(const std::string& tenant, api::SnapshotInfo::Reader wishes) const {
    return wishes.hasImage() && catalog().find_image(tenant, view(wishes.getImage().getName()));
  }

  // Starts one VM after another, until none is left or one has failed.
  Task<Done> start_next(Batch& batch) {
    while (!batch.failure && batch.next < batch.request->getVms().size()) {
      const VmStarter::Start start{VmId(batch.request->getVms()[batch.next++]), id_.str(), true,
                                   Message<api::Egress>(batch.request->getEgress())};
      const auto starting = effect<msg::Launched>([start](Host& host) { return host.starter.start(start); });
      if (const auto failure = co_await starting.failure(); !failure) {
        batch.started.push_back(starting.await_resume());
      } else if (!batch.failure) {
        batch.failure = failure;
      }
    }
    co_return {};
  }

  void record_memory(const Message<msg::Stored>& stored) {
    const FileId file(stored->getFile());
    KJ_ON_SCOPE_FAILURE(catalog().discard(file));
    const storage::FileStore& files = catalog().files();
    files.sync();
    commit(Durability::kDeferred, [&](Transaction& transaction) {
      const storage::Manifest manifest = transaction.snapshot(id_);
      storage::mark_sealed(transaction, files, view(manifest->getDisk()));
      const storage::Owner owner{manifest->getTenant(), manifest->getVm()};
      storage::put_snapshot(transaction, manifest.with([&](auto root) {
        root.setMemory(storage::add_sealed_layer(transaction, files, file, view(stored->getBase()), owner));
        root.setDurable(true);
      }));
    });
  }

  SnapshotId id_;
};

}  // namespace

SnapshotActor snapshot_actor(const Context& context, const SnapshotId& id) {
  return context.find_or_spawn<SnapshotActor, Snapshot>("snapshot", id.str(), id);
}

}  // namespace ramet
