#include "ramet/actors/core/services.h"

#include "ramet/schema/error.h"
#include "ramet/storage/bucket/bucket_sync.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/snapshots.h"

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
    boot.setSecrets(records::Secrets::NONE);
    if (!settings.ready_text.empty()) {
      boot.setReadyText(settings.ready_text);
    }
  });
  if (!settings.root_disk.empty()) {
    guest.root_file = files.import_ext4_image(settings.root_disk);
    guest.root_layer = concat(LayerKind::kPrefix, guest.root_file->str().substr(FileKind::kPrefix.size()));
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

std::unique_ptr<storage::BucketSync> open_bucket(Services& services) {
  const NodeSettings& settings = services.settings;
  if (settings.bucket.url.empty()) {
    return nullptr;
  }
  return std::make_unique<storage::BucketSync>(
      services.catalog,
      storage::BucketSync::Options{
          settings.bucket,
          settings.is_clustered ? std::optional(settings.deadlines.standing()) : std::nullopt,
          settings.deadlines.answer, settings.deadlines.peer,
          [log = services.log](const std::string& line) { log->warn("{}", line); },
          services.stopping.get_token()});
}

// It boots with the node's own kernel and agent, so it gets their updates.
Message<records::Guest> boot_of_oci_image(const StoredGuest& own) {
  return own.boot.with(
      [&](auto root) { root.setCommandLine(concat(view(own.boot->getCommandLine()), kOciArgument)); });
}

}  // namespace

void StoredGuest::pin(storage::Transaction& transaction, const storage::FileStore& files) const {
  transaction.pin(view(boot->getKernel()));
  if (boot->hasInitramfs()) {
    transaction.pin(view(boot->getInitramfs()));
  }
  if (root_file) {
    // An earlier record says where the bucket has it.
    const auto layer =
        transaction.find_layer(LayerId(root_layer)).value_or(storage::LayerRecord::build([&](auto root) {
          root.setId(root_layer);
        }));
    storage::put_layer(transaction, storage::with_sealed_file(layer, files, *root_file));
    transaction.pin(root_layer);
  }
}

std::string StoredGuest::edition(saved::CpuKind cpu) const {
  return concat(std::hex, storage::checksum(boot.bytes()), "/", root_layer, "/", static_cast<int>(cpu));
}

Services::Services(NodeSettings node_settings, std::shared_ptr<spdlog::logger> logger)
    : settings(std::move(node_settings)),
      log(std::move(logger)),
      catalog(settings.home),
      guests(store_guests(settings, catalog.files())),
      disk(settings.home, settings.disk_floor_bytes, read_host_memory().total_bytes),
      admission(settings.admission,
                [this](size_t vms, uint64_t memory_bytes) { disk.note_running(vms, memory_bytes); }),
      confinement(settings, log),
      bucket(open_bucket(*this)) {}

Services::~Services() {
  stopping.request_stop();
}

void Services::require_standing() const {
  if (const std::string doubt = bucket ? bucket->standing().doubt() : ""; !doubt.empty()) {
    fail(ErrorCode::UNAVAILABLE, doubt);
  }
}

uint64_t Services::bytes_to_drop(uint64_t room_bytes) const {
  if (!bucket) {
    return 0;
  }
  const uint64_t wanted = disk.floor_bytes() + room_bytes;
  const uint64_t stored = settings.quota_bytes > 0 ? stored_bytes() : 0;
  return std::max(wanted - std::min(wanted, disk.free_bytes()),
                  stored - std::min(stored, settings.quota_bytes));
}

void Services::drop_layers(uint64_t room_bytes) {
  bucket->drop_layers([=, this] { return bytes_to_drop(room_bytes); }, [this] { return admission.vms(); });
}

bool Services::has_dropped_layers(const std::vector<std::string>& tops) {
  return bucket && catalog.dropped_bytes() > 0 &&
         !storage::dropped_layers(storage::Catalog::View(catalog), tops).empty();
}

void Services::fetch_layers(const std::vector<std::string>& tops) {
  bucket->fetch_layers(tops, [this](uint64_t bytes) {
    // The claim counts on top of the files, as those grow.
    drop_layers(2 * bytes);
    return disk.claim("what the bucket has of the VM", bytes);
  });
}

uint64_t Services::stored_bytes(std::string_view tenant) const {
  uint64_t bytes = catalog.stored_bytes(tenant) + disk.unrecorded_bytes(tenant);
  for (const VmId& vm : admission.vms(tenant)) {
    const auto record = catalog.find_vm(vm);
    bytes += record ? top_layer_bytes(**record) : 0;
  }
  return bytes;
}

uint64_t Services::top_layer_bytes(records::Vm::Reader vm) const {
  // After a crash, the catalog counts it.
  return vm.getTopLayer().size() > 0 && vm.getUnsalvagedBytes() == 0
             ? catalog.files().allocated_bytes(FileId(vm.getTopLayer()))
             : 0;
}

Holdings Services::holdings(const std::string& tenant) const {
  const Share held = admission.held_by(tenant);
  uint64_t forks = 0;
  uint64_t arrivals = 0;
  for (const storage::PreparedHandover& handover : catalog.handovers()) {
    for (const auto arrival : handover->getVms()) {
      (arrival.getIsNew() ? forks : arrivals) += view(arrival.getRecord().getTenant()) == tenant ? 1 : 0;
    }
    arrivals += handover->hasSnapshot() && view(handover->getSnapshot().getTenant()) == tenant ? 1 : 0;
    arrivals += view(handover->getRepository().getInfo().getTenant()) == tenant ? 1 : 0;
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

uint64_t Services::room_until_held(const std::string& tenant) const {
  constexpr uint64_t kLeastLeewayBytes = 64 * kMiB;
  const auto info = catalog.find_tenant(tenant);
  const uint64_t quota = info ? (*info)->getQuota().getStoredBytes() : 0;
  if (quota == 0 || quota > UINT64_MAX / 2) {
    return UINT64_MAX;
  }
  const uint64_t ceiling = quota + std::max(quota / 4, kLeastLeewayBytes);
  return ceiling - std::min(ceiling, stored_bytes(tenant) + disk.bytes_elsewhere(tenant));
}

const StoredGuest* Services::find_own_guest(std::string_view image) const {
  const auto found =
      std::ranges::find(guests, image == settings.image_name ? "" : image, &StoredGuest::image);
  return found == guests.end() ? nullptr : &*found;
}

StoredGuest Services::guest(std::string_view tenant, std::string_view image) const {
  if (const auto id = image.empty() ? std::nullopt : catalog.find_image(tenant, image)) {
    const storage::SnapshotInfo info = catalog.image(*id);
    return {info->getName(),
            boot_of_oci_image(guests.front()),
            catalog.snapshot(*id)->getDisk(),
            info->getSize().getDiskBytes(),
            std::nullopt,
            id};
  }
  if (const StoredGuest* own = find_own_guest(image)) {
    return *own;
  }
  std::string names = settings.image_name.empty() ? "its default" : settings.image_name;
  for (const StoredGuest& each : guests) {
    names += each.image.empty() ? "" : ", " + each.image;
  }
  fail(ErrorCode::NOT_FOUND, "there is no image '", printable(image),
       "' among those that the tenant has added, or among the node's own (", names,
       "); a registry's image needs its tag, such as ':latest'");
}

bool Services::is_current(records::Template::Reader stored) const {
  const std::string_view edition = view(stored.getEdition());
  const std::string_view image = view(stored.getImage());
  if (!image.starts_with(storage::kImagePrefix)) {
    return std::ranges::any_of(
        guests, [&](const StoredGuest& own) { return own.edition(settings.cpu_kind()) == edition; });
  }
  // The image may be on another node, so its layer is taken from the template's own disk.
  const auto chain = catalog.chain(view(catalog.snapshot(SnapshotId(stored.getSnapshot()))->getDisk()));
  const StoredGuest booted{"", boot_of_oci_image(guests.front()), chain.front()->getId()};
  return catalog.find_image(view(stored.getTenant()), image.substr(storage::kImagePrefix.size())) &&
         booted.edition(settings.cpu_kind()) == edition;
}

void Services::admit(const std::vector<VmId>& vms, const Share& each,
                     std::optional<api::Quota::Reader> quota) {
  // One at a time, so that no two requests count on the same free space.
  const std::lock_guard lock(admitting);
  disk.require_room_to_run(vms.size(), vms.size() * each.memory_bytes);
  admission.admit(vms, each, quota ? *quota : catalog.tenant(each.tenant)->getQuota(), read_host_memory());
}

void IncomingBytes::take(uint64_t bytes) {
  constexpr uint64_t kBytesPerLook = 256 * kKiB;
  constexpr uint64_t kBytesPerQuotaLook = 16 * kBytesPerLook;  // That one adds up all of the tenant's VMs.
  const uint64_t before = std::exchange(taken_bytes_, taken_bytes_ + bytes);
  if (const uint64_t quota = services_.settings.quota_bytes; quota > 0 && taken_bytes_ > quota) {
    fail(ErrorCode::NO_CAPACITY, what_, " holds more than the ", format_bytes(quota),
         " that storage.quota allows");
  }
  if (taken_bytes_ < counted_bytes_ + kBytesPerLook) {
    return;
  }
  services_.disk.require_room(what_);
  services_.disk.add_unrecorded(tenant_, static_cast<int64_t>(taken_bytes_ - counted_bytes_));
  counted_bytes_ = taken_bytes_;
  if (const uint64_t limit = services_.storage_limit(tenant_);
      taken_bytes_ > limit || (before / kBytesPerQuotaLook != taken_bytes_ / kBytesPerQuotaLook &&
                               services_.room_until_held(tenant_) == 0)) {
    fail(ErrorCode::QUOTA_EXCEEDED, what_, " doesn't fit into the storage quota of tenant ", tenant_,
         ", which is ", format_bytes(limit));
  }
}

}  // namespace ramet
