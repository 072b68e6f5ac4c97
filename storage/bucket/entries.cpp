#include "ramet/storage/bucket/entries.h"

#include "ramet/storage/bucket/objects/key.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using api::VmState;
using Builder = records::Entry::Builder;

void set_manifest(const CatalogReader& catalog, Builder entry, const SnapshotId& id) {
  const Manifest manifest = catalog.snapshot(id);
  entry.setManifest(*manifest);
  if (manifest->getMemory().size() > 0) {
    entry.setMachine(data_of(bytes_of(std::string_view(compress(catalog.machine(id).bytes())))));
  }
}

// All but its memory, its disk and what belongs to those.
void set_traits(const CatalogReader& catalog, Builder entry, const VmRecord& record) {
  entry.setGeneration(record->getGeneration());
  auto arrival = entry.initVm();
  arrival.setRecord(*record);
  auto vm = arrival.getRecord();
  vm.disownTopLayer();
  vm.disownNextLayer();
  vm.disownHostBoot();
  vm.setVmmPid(0);
  vm.setHeld(false);
  vm.setUnsalvagedBytes(0);
  vm.initMove();
  arrival.setMeter(*catalog.settled_meter(VmId(record->getId())));
  arrival.getMeter().setRunningSinceUnixNanos(0);
  const auto lineage = catalog.lineage(*record);
  fill_structs(arrival.initLineage(lineage.size()), lineage);
  for (auto member : arrival.getLineage()) {
    member.setChildren(0);
  }
}

// `source` is a manifest, or a VM's record.
void set_state(records::Vm::Builder vm, const auto& source, capnp::Text::Reader snapshot) {
  const bool has_memory = snapshot.size() > 0;
  vm.setState(has_memory ? VmState::SUSPENDED : VmState::STOPPED);
  vm.setCause(api::Cause::FAULT);
  vm.setReason(has_memory
                   ? "its node was lost, and it is back at its last checkpoint"
                   : "its node was lost before its first checkpoint, and its disk is as at its last boot");
  vm.setSnapshot(snapshot);
  vm.setDisk(source.getDisk());
  vm.setSize(source.getSize());
  vm.setGuest(source.getGuest());
  vm.setIdentity(source.getIdentity());
}

Draft with_old_state(const Entry& traits, const Entry& old) {
  const auto was = old->getVm().getRecord();
  return {old.with([&](Builder entry) {
            entry.setGeneration(traits->getGeneration());
            entry.setHasDeparted(false);
            entry.setWasRunning(true);
            entry.setVm(traits->getVm());
            set_state(entry.getVm().getRecord(), was, was.getSnapshot());
          }),
          Draft::Source::kLog};
}

std::optional<SnapshotId> if_durable(const CatalogReader& catalog, capnp::Text::Reader id) {
  const bool is_durable = id.size() > 0 && catalog.snapshot(SnapshotId(id))->getDurable();
  return is_durable ? std::optional(SnapshotId(id)) : std::nullopt;
}

std::optional<Draft> draft_vm(const CatalogReader& catalog, const Entry& blank, const VmRecord& record,
                              const std::optional<SnapshotId>& checkpoint) {
  const Entry traits = blank.with([&](Builder entry) { set_traits(catalog, entry, record); });
  const bool runs = has_vmm(*record) || record->getState() == VmState::STARTING;
  const auto own = if_durable(catalog, record->getSnapshot());
  const auto snapshot = own || record->getSnapshot().size() == 0 ? own : checkpoint;

  // Its latest cut is still being written, or its disk is yet to be salvaged after a crash.
  if (!snapshot && (record->getSnapshot().size() > 0 || (!runs && record->getTopLayer().size() > 0))) {
    const auto old = find_entry(catalog, view(record->getId()));
    return old && is_all_held(catalog, **old) ? std::optional(with_old_state(traits, *old)) : std::nullopt;
  }
  const auto entry = traits.with([&](Builder root) {
    root.setWasRunning(runs);
    root.setStateUnixNanos(record->getLastUsedUnixNanos());
    if (snapshot) {
      set_manifest(catalog, root, *snapshot);
      root.setStateUnixNanos(root.getManifest().getCreatedUnixNanos());
    }
    root.setStateUnixNanos(std::max(root.getStateUnixNanos(), record->getCreatedUnixNanos()));
    if (runs && snapshot) {
      const Manifest manifest = catalog.snapshot(*snapshot);
      auto vm = root.getVm().getRecord();
      set_state(vm, *manifest, manifest->getId());
      // These two are given to a VM after the snapshot that it has started from.
      vm.getGuest().setDevPort(record->getGuest().getDevPort());
      vm.getGuest().setSecrets(record->getGuest().getSecrets());
    } else if (runs) {
      set_state(root.getVm().getRecord(), *record, "");
    }
  });
  return Draft{with_contents(catalog, entry),
               snapshot == own ? Draft::Source::kCatalog : Draft::Source::kCheckpoint};
}

Entry repository_entry(const CatalogReader& catalog, const Entry& blank, const RepositoryRecord& record) {
  const Refs refs = catalog.refs(RepositoryId(record->getInfo().getId()));
  const Entry old = find_entry(catalog, view(blank->getSubject())).value_or(Entry());
  return blank.with([&](Builder entry) {
    entry.setGeneration(record->getGeneration());
    entry.setRepository(*record);
    entry.getRepository().setOpenPushes(0);
    entry.setParcels(old->getParcels());
    auto list = entry.initRefs(refs.size());
    unsigned index = 0;
    for (const auto& [name, object] : refs) {
      list[index].setName(name);
      list[index++].setAfter(object);
    }
  });
}

// Every node has that one anyway.
bool is_untouched_default(const CatalogReader& catalog, api::TenantInfo::Reader tenant) {
  const auto quota = tenant.getQuota();
  return view(tenant.getName()) == kDefaultTenant && catalog.owns_nothing(kDefaultTenant) &&
         (quota.getVms() | quota.getCpus() | quota.getMemoryBytes() | quota.getStoredBytes()) == 0;
}

// For all but a VM that the node has.
std::optional<Entry> find_present(const CatalogReader& catalog, const Entry& blank) {
  const std::string_view subject = view(blank->getSubject());
  if (subject.starts_with(shared_keys::kTenants)) {
    const std::string_view name = subject.substr(shared_keys::kTenants.size());
    if (const auto tenant = catalog.find_tenant(name); tenant && !is_untouched_default(catalog, **tenant)) {
      return blank.with([&](Builder entry) {
        entry.setTenant(**tenant);
        entry.setMeter(*catalog.meter(name));
      });
    }
  } else if (is_id(TokenKind::kPrefix, subject)) {
    if (const auto token = catalog.find_token(TokenId(subject))) {
      return blank.with([&](Builder entry) { entry.setToken(**token); });
    }
  } else if (!is_thing(subject)) {
    // A tenant owns cached steps too, which are not sent.
    return std::nullopt;
  } else if (catalog.tenant_of(subject).empty()) {
    const auto old = has_departed(catalog, subject) ? find_entry(catalog, subject) : std::nullopt;
    return old ? std::optional(old->with([](Builder entry) { entry.setHasDeparted(true); })) : std::nullopt;
  } else if (is_id(SnapshotKind::kPrefix, subject)) {
    return with_contents(catalog, blank.with([&](Builder entry) {
      entry.setSnapshot(*catalog.published(SnapshotId(subject)));
      set_manifest(catalog, entry, SnapshotId(subject));
    }));
  } else if (is_id(RepositoryKind::kPrefix, subject)) {
    return repository_entry(catalog, blank, catalog.repository(RepositoryId(subject)));
  }
  return std::nullopt;
}

}  // namespace

bool is_thing(std::string_view subject) {
  return is_id(VmKind::kPrefix, subject) || is_id(SnapshotKind::kPrefix, subject) ||
         is_id(RepositoryKind::kPrefix, subject);
}

std::optional<Draft> draft_entry(const CatalogReader& catalog, const std::string& subject,
                                 const std::optional<SnapshotId>& checkpoint) {
  const auto blank = Entry::build([&](Builder entry) {
    entry.setSubject(subject);
    entry.setIsUnlisted(is_thing(subject) && catalog.find_notice(subject));
  });
  const auto vm = is_id(VmKind::kPrefix, subject) ? catalog.find_vm(VmId(subject)) : std::nullopt;
  if (vm && !(*vm)->getBuilds() && (*vm)->getPolicy().getPersistence() != api::Persistence::EPHEMERAL) {
    return draft_vm(catalog, blank, *vm, checkpoint);
  }
  return Draft{
      find_present(catalog, blank).value_or(blank.with([](Builder entry) { entry.setIsRemoved(true); }))};
}

std::vector<std::string> chains_of(records::Entry::Reader entry) {
  return {entry.hasVm() ? entry.getVm().getRecord().getDisk() : entry.getManifest().getDisk(),
          entry.getManifest().getMemory()};
}

Entry with_contents(const CatalogReader& catalog, const Entry& entry) {
  std::vector<LayerRecord> layers;
  for (const std::string& top : chains_of(*entry)) {
    std::ranges::copy(catalog.chain(top), std::back_inserter(layers));
  }
  const auto guest = entry->hasVm() ? entry->getVm().getRecord().getGuest() : entry->getManifest().getGuest();
  std::vector<std::string> boot_files = {guest.getKernel(), guest.getInitramfs()};
  std::erase(boot_files, "");
  return entry.with([&](Builder root) {
    fill_structs(root.initLayers(layers.size()), layers);
    for (auto layer : root.getLayers()) {
      layer.disownFile();
      layer.disownVerified();
    }
    auto id = boot_files.begin();
    for (auto file : root.initBootFiles(boot_files.size())) {
      file.setId(*id);
      if (const auto copy = find_record<records::Blob>(catalog.source(), keys::copy_of(*id++))) {
        file.setBlob(**copy);
      }
    }
  });
}

bool is_all_held(const CatalogReader& catalog, records::Entry::Reader entry) {
  return std::ranges::all_of(items_of(entry.getLayers()),
                             [](auto layer) { return layer.getCopies().size() > 0; }) &&
         std::ranges::all_of(blobs_of(entry), [&](auto blob) { return is_held(catalog, blob); });
}

std::set<std::string> all_subjects(const CatalogReader& catalog) {
  std::set<std::string> subjects;
  for (const std::string_view prefix :
       {keys::kVms, keys::kPublished, keys::kRepositories, keys::kTokens, keys::kEntries}) {
    std::ranges::move(keys_behind(catalog, prefix), std::inserter(subjects, subjects.end()));
  }
  for (const std::string& name : keys_behind(catalog, keys::kTenants)) {
    subjects.insert(concat(shared_keys::kTenants, name));
  }
  return subjects;
}

}  // namespace ramet::storage
