#include "ramet/actors/services.h"

#include "ramet/schema/error.h"
#include "ramet/storage/chain.h"

namespace ramet {
namespace {

StoredGuest store_guest(const GuestSettings& settings, const storage::FileStore& files) {
  StoredGuest guest;
  guest.boot = Message<records::Guest>::build([&](auto boot) {
    boot.setKernel(files.import_content(read_file(settings.kernel)).str());
    if (!settings.initramfs.empty()) {
      boot.setInitramfs(files.import_content(read_file(settings.initramfs)).str());
    }
    boot.setCommandLine(settings.command_line);
    if (!settings.ready_text.empty()) {
      boot.setReadyText(settings.ready_text);
    }
  });
  if (!settings.root_disk.empty()) {
    guest.root_file = files.import_ext4_image(settings.root_disk);
    guest.root_bytes = File::open(settings.root_disk).size();
  }
  return guest;
}

std::vector<StoredGuest> store_guests(const NodeSettings& settings, const storage::FileStore& files) {
  std::vector<StoredGuest> guests = {store_guest(settings.guest, files)};
  for (const auto& [name, directory] : settings.other_images) {
    GuestSettings other = settings.guest;
    other.kernel = directory / "vmlinuz";
    other.initramfs = directory / "initramfs";
    other.root_disk = directory / "root.ext4";
    guests.emplace_back(store_guest(other, files)).image = name;
  }
  return guests;
}

}  // namespace

std::string StoredGuest::root_layer() const {
  return root_file ? concat(LayerKind::kPrefix, root_file->str().substr(FileKind::kPrefix.size())) : "";
}

void StoredGuest::pin(storage::Transaction& transaction, const storage::FileStore& files) const {
  transaction.pin(view(boot->getKernel()));
  if (boot->hasInitramfs()) {
    transaction.pin(view(boot->getInitramfs()));
  }
  if (root_file) {
    const auto layer = storage::LayerRecord::build([&](auto root) { root.setId(root_layer()); });
    transaction.put_layer(storage::with_sealed_file(layer, files, *root_file));
    transaction.pin(root_layer());
  }
}

std::string StoredGuest::edition() const {
  return concat(std::hex, storage::checksum(boot.bytes()), "/", root_layer());
}

Services::Services(NodeSettings node_settings, std::shared_ptr<spdlog::logger> logger)
    : settings(std::move(node_settings)),
      log(std::move(logger)),
      catalog(settings.home),
      guests(store_guests(settings, catalog.files())),
      admission(settings.admission),
      confinement(settings, log) {}

uint64_t Services::stored_bytes(std::string_view tenant) const {
  uint64_t bytes = catalog.stored_bytes(tenant);
  for (const VmId& vm : admission.vms(tenant)) {
    const auto record = catalog.find_vm(vm);
    bytes += record ? top_layer_bytes(**record) : 0;
  }
  return bytes;
}

uint64_t Services::top_layer_bytes(records::Vm::Reader vm) const {
  return vm.getTopLayer().size() > 0 ? catalog.files().allocated_bytes(FileId(vm.getTopLayer())) : 0;
}

Holdings Services::holdings(const std::string& tenant) const {
  const Share held = admission.held_by(tenant);
  uint64_t forks = 0;
  uint64_t arrivals = 0;
  for (const storage::Pledge& pledge : catalog.pledges()) {
    for (const auto arrival : pledge->getVms()) {
      (arrival.getIsNew() ? forks : arrivals) += view(arrival.getRecord().getTenant()) == tenant ? 1 : 0;
    }
    arrivals += pledge->hasSnapshot() && view(pledge->getSnapshot().getTenant()) == tenant ? 1 : 0;
    arrivals += view(pledge->getRepository().getInfo().getTenant()) == tenant ? 1 : 0;
  }
  return Holdings::build([&](auto root) {
    root.setVms(catalog.count_owned(tenant, VmKind::kPrefix) + forks);
    root.setCpus(held.cpus);
    root.setMemoryBytes(held.memory_bytes);
    root.setStoredBytes(stored_bytes(tenant));
    root.setOthers(arrivals + catalog.count_owned(tenant, SnapshotKind::kPrefix) +
                   catalog.count_owned(tenant, RepositoryKind::kPrefix));
  });
}

uint64_t Services::storage_limit(std::string_view tenant) const {
  const auto or_none = [](uint64_t quota) { return quota > 0 ? quota : UINT64_MAX; };
  return std::min(or_none(settings.quota_bytes),
                  or_none(catalog.tenant(tenant)->getQuota().getStoredBytes()));
}

const StoredGuest& Services::guest(std::string_view image) const {
  const std::string_view wanted = image == settings.image_name ? "" : image;
  std::string names = settings.image_name.empty() ? "its default" : settings.image_name;
  for (const StoredGuest& each : guests) {
    if (each.image == wanted) {
      return each;
    }
    names += each.image.empty() ? "" : ", " + each.image;
  }
  fail(ErrorCode::NOT_FOUND, "this node has no image '", printable(image), "', only ", names);
}

void Services::admit(const std::vector<VmId>& vms, const Share& each) {
  admission.admit(vms, each, catalog.tenant(each.tenant)->getQuota(), read_host_memory());
}

}  // namespace ramet
