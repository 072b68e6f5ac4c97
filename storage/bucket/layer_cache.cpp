#include "ramet/storage/bucket/layer_cache.h"

#include "ramet/storage/bucket/protocol/blobs.h"
#include "ramet/storage/bucket/transfers.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

constexpr size_t kDroppedAtOnce = 1024;

// The layers that some VMs and snapshots need, in the order in which they were first reached.
class Reach {
 public:
  explicit Reach(const CatalogReader& catalog) : catalog_(catalog) {}

  // Of a VM, a snapshot or a layer. Any other id, and one that is gone, adds nothing.
  void add(std::string_view id) {
    for (Targets next = {std::string(id)}; !next.empty();) {
      const std::string target = std::move(next.back());
      next.pop_back();
      if (seen_.insert(target).second) {
        std::ranges::move(needs_of(target), std::back_inserter(next));
      }
    }
  }

  [[nodiscard]] bool has(std::string_view id) const { return seen_.contains(id); }

  std::vector<LayerRecord> layers;

 private:
  Targets needs_of(const std::string& id) {
    if (is_id(VmKind::kPrefix, id)) {
      return targets_of(catalog_.find_vm(VmId(id)));
    }
    if (is_id(SnapshotKind::kPrefix, id)) {
      return targets_of(catalog_.find_snapshot(SnapshotId(id)));
    }
    const auto layer = is_id(LayerKind::kPrefix, id) ? catalog_.find_layer(LayerId(id)) : std::nullopt;
    return layer ? targets_of(*layers.emplace_back(*layer)) : Targets();
  }

  const CatalogReader& catalog_;
  std::set<std::string, std::less<>> seen_;
};

Reach in_use(const CatalogReader& catalog, const std::vector<VmId>& running) {
  Reach reach(catalog);
  for (const VmId& vm : running) {
    reach.add(vm.str());
  }
  for (const std::string& pinned : keys_behind(catalog, keys::kPins)) {
    reach.add(pinned);
  }
  for (const auto& each : list_records<records::Template>(catalog.source(), keys::kTemplates)) {
    reach.add(view(each->getSnapshot()));
  }
  for (const PreparedHandover& handover : catalog.handovers()) {
    reach.add(view(handover->getLeaving()));
    std::ranges::for_each(targets_of(*handover), [&](const std::string& target) { reach.add(target); });
  }
  return reach;
}

bool can_be_dropped(const CatalogReader& catalog, const LayerRecord& layer) {
  const auto copies = items_of(layer->getCopies());
  return !is_dropped(*layer) && !copies.empty() &&
         std::ranges::all_of(copies, [&](auto copy) { return is_held(catalog, copy); });
}

// A layer counts as used when the last of its VMs and snapshots was.
std::vector<LayerRecord> least_used_layers(const CatalogReader& catalog, uint64_t bytes,
                                           std::vector<VmId>& running) {
  std::vector<std::pair<int64_t, std::string>> things;
  catalog.for_each_vm([&](const VmRecord& vm) {
    if (has_vmm(*vm)) {
      running.emplace_back(vm->getId());
    }
    things.emplace_back(vm->getLastUsedUnixNanos(), vm->getId());
  });
  for (const SnapshotInfo& info : catalog.published("", "", SIZE_MAX)) {
    things.emplace_back(info->getCreatedUnixNanos(), info->getId());
  }
  std::ranges::sort(things, std::greater());
  Reach reach = in_use(catalog, running);
  reach.layers.clear();
  for (const auto& thing : things) {
    reach.add(thing.second);
  }
  std::vector<LayerRecord> chosen;
  for (auto layer = reach.layers.rbegin();
       layer != reach.layers.rend() && bytes > 0 && chosen.size() < kDroppedAtOnce; ++layer) {
    if (can_be_dropped(catalog, *layer)) {
      bytes -= std::min(bytes, chosen.emplace_back(*layer)->getStoredBytes());
    }
  }
  return chosen;
}

uint64_t bytes_of_copies(const LayerRecord& layer) {
  uint64_t bytes = 0;
  for (const auto copy : layer->getCopies()) {
    bytes += copy.getSizeBytes();
  }
  return bytes;
}

}  // namespace

std::vector<LayerRecord> dropped_layers(const CatalogReader& catalog, const std::vector<std::string>& tops) {
  std::vector<LayerRecord> dropped;
  for (const std::string& top : tops) {
    std::ranges::copy_if(catalog.chain(top), std::back_inserter(dropped),
                         [](const auto& each) { return is_dropped(*each); });
  }
  return dropped;
}

uint64_t LayerCache::drop(Bucket& bucket, uint64_t bytes, const std::function<std::vector<VmId>()>& running) {
  std::vector<VmId> spared = running();
  const std::vector<LayerRecord> chosen = least_used_layers(Catalog::View(catalog_), bytes, spared);
  if (chosen.empty()) {
    return 0;
  }
  std::vector<uint8_t> is_whole(chosen.size());
  bucket.for_each(chosen.size(), [&](size_t index) {
    const auto copies = items_of(chosen[index]->getCopies());
    is_whole[index] =
        std::ranges::all_of(copies, [&](auto copy) { return has_all_parts(bucket, copy); }) ? 1 : 0;
  });
  uint64_t dropped = 0;
  catalog_.commit(Durability::kSynced, [&](Transaction& transaction) {
    std::ranges::move(running(), std::back_inserter(spared));
    const Reach used = in_use(transaction, spared);
    for (size_t index = 0; index < chosen.size(); ++index) {
      const auto layer = transaction.find_layer(LayerId(chosen[index]->getId()));
      if (is_whole[index] == 0) {
        for (const auto copy : chosen[index]->getCopies()) {
          invalidate_hold(transaction, view(copy.getId()));
        }
        change_attachment(transaction, [](auto root) { root.setNeedsSweep(true); });
      } else if (layer && (*layer)->getFile() == chosen[index]->getFile() &&
                 !used.has(view((*layer)->getId())) && can_be_dropped(transaction, *layer)) {
        put_layer(transaction, layer->with([](auto root) { root.setFile(""); }));
        dropped += (*layer)->getStoredBytes();
      }
    }
  });
  return dropped;
}

bool LayerCache::is_being_fetched(const LayerRecord& layer) const {
  return std::ranges::any_of(fetches_,
                             [&](const Fetch& fetch) { return fetch.layers.contains(layer->getId()); });
}

void LayerCache::fetch(Bucket& bucket, const std::vector<std::string>& tops,
                       const SpaceClaimer& claim_space) {
  std::unique_lock lock(mutex_);
  std::vector<LayerRecord> layers;
  fetched_.wait(lock, [&] {
    layers = dropped_layers(Catalog::View(catalog_), tops);
    return std::ranges::none_of(layers, [this](const LayerRecord& layer) { return is_being_fetched(layer); });
  });
  if (layers.empty()) {
    return;
  }
  const auto own = fetches_.emplace(fetches_.end());
  uint64_t bytes = 0;
  for (const LayerRecord& layer : layers) {
    own->layers.insert(layer->getId());
    bytes += layer->getStoredBytes() + (layer->getCopies().size() > 1 ? bytes_of_copies(layer) : 0);
  }
  lock.unlock();
  KJ_DEFER(lock.lock(); fetches_.erase(own); fetched_.notify_all());
  const auto room = claim_space(bytes);
  fetch_files(bucket, layers, *own);
}

void LayerCache::fetch_files(Bucket& bucket, const std::vector<LayerRecord>& layers, Fetch& fetch) {
  std::list<NewFile> names;
  std::list<File> files;
  std::vector<Download> downloads;
  for (const LayerRecord& layer : layers) {
    for (const auto copy : layer->getCopies()) {
      downloads.push_back({Blob(copy), &files.emplace_back(names.emplace_back(catalog_).create()),
                           layer->getCopies().size() == 1});
    }
  }
  download(bucket, downloads, [&](uint64_t bytes) { fetch.fetched_bytes += bytes; });

  std::vector<FileId> results;
  auto name = names.begin();
  for (const LayerRecord& layer : layers) {
    LayerStack copies;
    for (unsigned index = 0; index < layer->getCopies().size(); ++index) {
      copies.push(Layer::open(name->id().str(), std::move(files.front())));
      files.pop_front();
      ++name;
    }
    if (copies.layers().size() == 1) {
      copies.layers().front().file().sync();
      results.emplace_back(copies.layers().front().name());
    } else {
      const NewFile& merged = names.emplace_front(catalog_);
      write_merged(copies, Layer::create(merged.id().str(), merged.create()));
      results.push_back(merged.id());
    }
  }
  catalog_.files().sync();
  catalog_.commit(Durability::kSynced, [&](Transaction& transaction) {
    for (size_t index = 0; index < layers.size(); ++index) {
      if (const auto now = transaction.find_layer(LayerId(layers[index]->getId()));
          now && is_dropped(**now)) {
        put_layer(transaction, with_sealed_file(*now, catalog_.files(), results[index]));
      }
    }
  });
}

uint64_t LayerCache::missing_bytes(const CatalogReader& now, const std::vector<std::string>& tops) const {
  const std::vector<LayerRecord> layers = dropped_layers(now, tops);
  uint64_t missing = 0;
  for (const LayerRecord& layer : layers) {
    missing += bytes_of_copies(layer);
  }
  const std::lock_guard lock(mutex_);
  for (const Fetch& fetch : fetches_) {
    if (std::ranges::any_of(
            layers, [&](const LayerRecord& layer) { return fetch.layers.contains(layer->getId()); })) {
      missing -= std::min(missing, fetch.fetched_bytes.load());
    }
  }
  return missing;
}

}  // namespace ramet::storage
