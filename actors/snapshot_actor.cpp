#include "ramet/actors/snapshot_actor.h"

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

  Task<msg::Sprouted> sprout(Message<msg::Sprout> request) {
    Batch batch{request, source()};
    std::vector<Task<msg::Done>> workers;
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
    co_return Message<msg::Sprouted>::build([&](auto sprouted) {
      auto list = sprouted.initVms(batch.started.size());
      for (unsigned index = 0; index < list.size(); ++index) {
        list.setWithCaveats(index, *batch.started[index]);
      }
    });
  }

  Task<msg::Done> persist(Message<msg::Persist> /*request*/) {
    const auto storing =
        order<msg::Stored>(Message<msg::Store>::build([&](auto store) { store.setSnapshot(id_.str()); }));
    co_await storing.failure();
    release_keeper(id_);
    record_memory(co_await storing);
    co_return {};
  }

 private:
  struct Batch {
    Message<msg::Sprout> request;
    msg::Start::Source source;
    unsigned next = 0;
    std::vector<Message<msg::Started>> started{};
    std::optional<Failure> failure{};
  };

  [[nodiscard]] msg::Start::Source source() const {
    const storage::Manifest manifest = catalog().snapshot(id_);
    for (const auto layer : manifest->getMemoryLayers()) {
      services().verify_once(FileId(layer));
    }
    return manifest->getMemoryLayers().size() > 0 ? msg::Start::Source::LAYERS : msg::Start::Source::KEEPER;
  }

  // Starts one VM after another, until none is left or one has failed.
  Task<msg::Done> start_next(Batch& batch) {
    while (!batch.failure && batch.next < batch.request->getVms().size()) {
      const auto starting = order<msg::Started>(Message<msg::Start>::build([&](auto start) {
        start.setVm(batch.request->getVms()[batch.next++]);
        start.setSnapshot(id_.str());
        start.setFrom(batch.source);
        start.setAs(batch.request->getAs());
      }));
      if (const auto failure = co_await starting.failure(); !failure) {
        batch.started.push_back(starting.await_resume());
      } else if (!batch.failure) {
        batch.failure = failure;
      }
    }
    co_return {};
  }

  void record_memory(const Message<msg::Stored>& stored) {
    const auto layers = stored->getMemoryLayers();
    const FileId written(layers[layers.size() - 1]);
    try {
      catalog().files().sync();
      commit(Durability::kSynced, [&](Transaction& transaction) {
        const storage::Manifest manifest = transaction.snapshot(id_);
        transaction.put_snapshot(manifest.with([&](auto root) { root.setMemoryLayers(layers); }));
      });
    } catch (...) {
      catalog().files().remove(written);
      throw;
    }
    services().mark_verified(written);
  }

  SnapshotId id_;
};

}  // namespace

SnapshotActor spawn_snapshot(caf::actor_system& system, const Context& context, const SnapshotId& id) {
  return system.spawn([context, id](SnapshotActor::pointer self) -> SnapshotActor::behavior_type {
    const auto snapshot = std::make_shared<Snapshot>(self, context, id);
    return {route(self, snapshot, &Snapshot::sprout), route(self, snapshot, &Snapshot::persist)};
  });
}

}  // namespace ramet
