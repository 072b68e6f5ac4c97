#include "ramet/actors/snapshot/template_actor.h"

#include "ramet/actors/guest/boot_console.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/snapshots.h"

namespace ramet {
namespace {

class Template : public ActorState<TemplateActor> {
 public:
  Template(TemplateActor::pointer self, Context context, std::string tenant, StoredGuest guest,
           Message<api::VmSize> size)
      : ActorState(self, std::move(context)),
        tenant_(std::move(tenant)),
        guest_(std::move(guest)),
        size_(std::move(size)) {}

  Task<records::Template> handle(Message<msg::GetSnapshot> request) {
    const auto stored = catalog().find_template(tenant_, *size_, guest_.image);
    if (stored && view((*stored)->getEdition()) == guest_.edition(services().settings.cpu_kind()) &&
        (*stored)->getSnapshot() != request->getUnusable()) {
      co_return *stored;
    }
    if (!is_under_way(booting_)) {
      booting_ = boot();
    }
    const auto booting = *booting_;
    co_return co_await booting;
  }

 private:
  Task<records::Template> boot() {
    log().info("booting the guest with {} vCPU, {} of memory and {} of disk", size_->getCpus(),
               format_bytes(size_->getMemoryBytes()), format_bytes(size_->getDiskBytes()));
    const auto booting =
        effect<msg::BootedTemplate>([tenant = tenant_, guest = guest_, size = size_](Host& host) {
          return host.templates.boot(tenant, guest, size);
        });
    if (const auto failure = co_await booting.failure()) {
      log_lines(log(), "the guest for tenant " + tenant_ + " did not boot: " + failure->message);
    }
    co_return record(co_await booting);
  }

  Message<records::Template> record(const Message<msg::BootedTemplate>& booted) {
    const FileId memory(booted->getMemoryFile());
    const auto disk =
        booted->getDiskFile().size() > 0 ? std::optional(FileId(booted->getDiskFile())) : std::nullopt;
    KJ_ON_SCOPE_FAILURE(catalog().discard(memory); if (disk) { catalog().discard(*disk); });
    const storage::FileStore& files = catalog().files();
    const SnapshotId snapshot = SnapshotId::generate();
    auto record = Message<records::Template>::build([&](auto root) {
      root.setSnapshot(snapshot.str());
      root.setTenant(tenant_);
      root.setEdition(guest_.edition(services().settings.cpu_kind()));
      root.setImage(guest_.image);
      root.setCreatedUnixNanos(unix_nanos_now());
      root.setSize(*size_);
    });
    files.sync();
    commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
      storage::put_snapshot(
          transaction, storage::Manifest::build([&](auto root) {
            root.setId(snapshot.str());
            root.setSize(*size_);
            root.setGuest(*guest_.boot);
            root.setCreatedUnixNanos(record->getCreatedUnixNanos());
            root.setDisk(disk ? add_sealed_layer(transaction, files, *disk, guest_.root_layer, {tenant_, ""})
                              : guest_.root_layer);
            root.setMemory(add_sealed_layer(transaction, files, memory, "", {tenant_, ""}));
            root.setDurable(true);
          }));
      storage::put_machine(transaction, snapshot,
                           Message<saved::Machine>::parse(bytes_of(booted->getMachine())));
      storage::put_template(transaction, record);
    });
    return record;
  }

  std::string tenant_;
  StoredGuest guest_;
  Message<api::VmSize> size_;
  std::optional<Task<records::Template>> booting_;
};

}  // namespace

TemplateActor template_actor(const Context& context, const std::string& tenant, const StoredGuest& guest,
                             const Message<api::VmSize>& size) {
  const std::string name = concat(tenant, "/", size->getCpus(), "/", size->getMemoryBytes(), "/",
                                  size->getDiskBytes(), "/", guest.image, "/", guest.root_layer);
  return context.find_or_spawn<TemplateActor, Template>("template", name, tenant, guest, size);
}

}  // namespace ramet
