#include "ramet/actors/template_actor.h"

#include <kj/debug.h>

namespace ramet {
namespace {

class Template : public ActorState<TemplateActor> {
 public:
  Template(TemplateActor::pointer self, Context context, Message<api::VmSize> size)
      : ActorState(self, std::move(context)), size_(std::move(size)) {}

  Task<records::Template> get_snapshot(Message<msg::GetSnapshot> request) {
    const auto stored = catalog().find_template(*size_);
    if (stored && (*stored)->getSnapshot() != request->getUnusable()) {
      co_return *stored;
    }
    if (!baking_ || baking_->await_ready()) {
      baking_ = bake();
    }
    const auto baking = *baking_;
    co_return co_await baking;
  }

 private:
  Task<records::Template> bake() {
    log().info("booting the guest with {} vCPU, {} of memory and {} of disk", size_->getCpus(),
               format_bytes(size_->getMemoryBytes()), format_bytes(size_->getDiskBytes()));
    const auto request = Message<msg::Bake>::build([&](auto root) { root.setSize(*size_); });
    const auto baked = co_await order<msg::Frozen>(request);

    const storage::Manifest manifest(baked->getSnapshot());
    const auto record = Message<records::Template>::build([&](auto root) {
      root.setSnapshot(manifest->getId());
      root.setEdition(services().guest.edition());
      root.setCreatedUnixNanos(manifest->getCreatedUnixNanos());
      root.setSize(*size_);
    });
    KJ_ON_SCOPE_FAILURE(remove_own_layers(*manifest));
    catalog().files().sync();
    commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
      transaction.put_snapshot(manifest);
      transaction.put_machine(SnapshotId(manifest->getId()),
                              Message<saved::Machine>::parse(bytes_of(baked->getMachine())));
      transaction.put_template(record);
    });
    services().mark_verified(FileId(manifest->getMemoryLayers()[0]));
    co_return record;
  }

  void remove_own_layers(records::Snapshot::Reader manifest) const {
    for (const auto layers : {manifest.getDiskLayers(), manifest.getMemoryLayers()}) {
      for (const auto layer : layers) {
        if (!catalog().is_referenced(FileId(layer))) {
          catalog().files().remove(FileId(layer));
        }
      }
    }
  }

  Message<api::VmSize> size_;
  std::optional<Task<records::Template>> baking_;
};

}  // namespace

TemplateActor spawn_template(caf::actor_system& system, const Context& context,
                             const Message<api::VmSize>& size) {
  return system.spawn([context, size](TemplateActor::pointer self) -> TemplateActor::behavior_type {
    return {route(self, std::make_shared<Template>(self, context, size), &Template::get_snapshot)};
  });
}

}  // namespace ramet
