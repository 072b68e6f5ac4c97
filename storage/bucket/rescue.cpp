#include "ramet/storage/bucket/rescue.h"

#include "ramet/storage/bucket/parcels.h"
#include "ramet/storage/catalog/changes/handovers.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

bool has_thing(const CatalogReader& catalog, std::string_view id) {
  return !catalog.tenant_of(id).empty() || catalog.is_in_handover(id);
}

void fetch_boot_file(Catalog& catalog, Bucket& bucket, records::Entry::BootFile::Reader boot, Pins& pins) {
  const FileId id(boot.getId());
  pins.add({id.str()});
  if (catalog.files().allocated_bytes(id) > 0) {
    return;
  }
  const NewFile scratch(catalog);
  const File file = scratch.create();
  download(bucket, {{Blob(boot.getBlob()), &file}});
  if (catalog.files().import_content(file.read_all()) != id) {
    fail(ErrorCode::CORRUPT, "the bucket's ", names::blob(view(boot.getBlob().getId())),
         " is not the boot file ", id);
  }
}

std::vector<Claim> claims_of(const std::vector<Entry>& entries) {
  std::vector<Claim> claims;
  for (const Entry& entry : entries) {
    for (const auto blob : blobs_of(*entry)) {
      claims.push_back({Blob(blob)});
    }
  }
  return claims;
}

bool is_taken(const std::function<void()>& require_free) {
  try {
    require_free();
    return false;
  } catch (const kj::Exception& exception) {
    if (to_failure(exception).code != ErrorCode::ALREADY_EXISTS) {
      throw;
    }
    return true;
  }
}

void record_contents(Transaction& transaction, const Entry& entry) {
  for (const auto layer : entry->getLayers()) {
    const auto own = transaction.find_layer(LayerId(layer.getId()));
    if (!own) {
      put_layer(transaction, LayerRecord(layer));
    } else if ((*own)->getCopies().size() == 0 && (*own)->getParent() == layer.getParent()) {
      put_layer(transaction, own->with([&](auto root) { root.setCopies(layer.getCopies()); }));
    }
  }
  for (const auto file : entry->getBootFiles()) {
    transaction.batch().put(keys::copy_of(view(file.getId())), encode(Blob(file.getBlob())));
  }
  if (!entry->hasManifest() || transaction.find_snapshot(SnapshotId(entry->getManifest().getId()))) {
    return;
  }
  put_snapshot(transaction, Manifest(entry->getManifest()));
  if (entry->hasMachine()) {
    const std::string machine = decompress(bytes_of(entry->getMachine()));
    put_machine(transaction, SnapshotId(entry->getManifest().getId()),
                Message<saved::Machine>::parse(bytes_of(std::string_view(machine))));
  }
}

// Nothing for an image whose name is taken.
std::optional<PreparedHandover> arrival_of(const CatalogReader& catalog, const Entry& entry) {
  const std::string id = entry->getSubject();
  const std::string tenant = tenant_in(*entry);
  const uint64_t generation = entry->getGeneration() + kGenerationsOfRescue;
  bool is_replaced = false;
  const auto arrival = PreparedHandover::build([&](records::PreparedHandover::Builder root) {
    if (entry->hasVm()) {
      root.initVms(1).setWithCaveats(0, entry->getVm());
      auto vm = root.getVms()[0].getRecord();
      vm.setGeneration(generation);
      vm.setLastUsedUnixNanos(std::max(vm.getLastUsedUnixNanos(), entry->getStateUnixNanos()));
      if (is_taken([&] { catalog.require_free_vm_name(tenant, view(vm.asReader().getName()), id); })) {
        vm.setName("");
      }
    } else if (entry->hasSnapshot()) {
      root.setSnapshot(entry->getSnapshot());
      if (is_taken([&] { catalog.require_free_name(tenant, view(entry->getSnapshot().getName()), id); })) {
        is_replaced = entry->getSnapshot().hasImage();
        root.getSnapshot().setName("");
      }
    } else {
      root.setRepository(entry->getRepository());
      root.getRepository().setGeneration(generation);
      root.setRefs(entry->getRefs());
      const std::string_view name = view(entry->getRepository().getInfo().getName());
      if (is_taken([&] { catalog.require_free_repository_name(tenant, name, id); })) {
        root.getRepository().getInfo().setName(id);
      }
    }
  });
  return is_replaced ? std::nullopt : std::optional(arrival);
}

}  // namespace

std::string tenant_in(records::Entry::Reader entry) {
  return entry.hasVm()         ? entry.getVm().getRecord().getTenant()
         : entry.hasSnapshot() ? entry.getSnapshot().getTenant()
                               : entry.getRepository().getInfo().getTenant();
}

std::vector<Entry> prepare_rescue(Catalog& catalog, Bucket& bucket, const std::vector<Entry>& entries,
                                  const DamagePolicy& on_damage, Pins& pins) {
  std::vector<Entry> prepared;
  std::set<std::string> boot_files;
  for (const Entry& entry : entries) {
    if (has_thing(catalog, view(entry->getSubject()))) {
      continue;
    }
    try {
      for (const auto file : entry->getBootFiles()) {
        if (!boot_files.contains(file.getId())) {
          fetch_boot_file(catalog, bucket, file, pins);
          boot_files.insert(file.getId());
        }
      }
      prepared.push_back(!entry->hasRepository() ? entry : entry.with([&](auto root) {
        root.getRepository().getInfo().setStoredBytes(restore_repository(catalog, bucket, *entry));
      }));
    } catch (...) {
      if (current_failure().code != ErrorCode::CORRUPT) {
        throw;
      }
      on_damage({ErrorCode::CORRUPT,
                 concat(view(entry->getSubject()), " is not whole: ", current_failure().message)});
    }
  }
  take_holds(catalog, bucket, claims_of(prepared), Certainty::kSafe, pins);
  return prepared;
}

bool record_rescue(Transaction& transaction, const Entry& entry) {
  const bool is_wanted =
      !has_thing(transaction, view(entry->getSubject())) && transaction.find_tenant(tenant_in(*entry));
  const auto arrival = is_wanted ? arrival_of(transaction, entry) : std::nullopt;
  if (!arrival) {
    return false;
  }
  record_contents(transaction, entry);
  take_in(transaction, **arrival);
  // It keeps the blobs until the node has sent an entry of its own, from which it differs at least so.
  put_entry(transaction, entry.with([](auto root) { root.setHasDeparted(true); }));
  return true;
}

}  // namespace ramet::storage
