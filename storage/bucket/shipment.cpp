#include "ramet/storage/bucket/shipment.h"

#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

constexpr uint64_t kFullBytes = 256 * kMiB;
constexpr size_t kFullFiles = 256;

Upload upload_of_file(const FileStore& files, const FileId& id, const std::string& copy_of) {
  const auto file = std::make_shared<File>(files.open(id));
  return {id.str(), copy_of, file->size(),
          [file](uint64_t offset, MutableBytes target) { file->read_at(offset, target); }};
}

}  // namespace

bool Shipment::lacks_copy(records::Layer::Reader layer) const {
  return layer.getCopies().size() == 0 ||
         !std::ranges::all_of(items_of(layer.getCopies()),
                              [this](auto copy) { return is_held(catalog_, copy); });
}

std::optional<Blob> Shipment::copy_of_boot_file(const std::string& id) const {
  return find_record<records::Blob>(catalog_.source(), keys::copy_of(id));
}

void Shipment::add(const Entry& draft) {
  if (draft->hasRepository()) {
    const RepositoryId id(draft->getSubject());
    for (const Parcel& parcel : parcels_[id.str()] = plan_parcels(catalog_, id, draft->getParcels())) {
      bytes_ += parcel->hasBlob() ? 0 : upload_of(catalog_, id, parcel).size_bytes;
    }
    return;
  }
  Targets needed;
  std::ranges::transform(items_of(draft->getLayers()), std::back_inserter(needed),
                         [](auto layer) { return layer.getId(); });
  std::ranges::transform(items_of(draft->getBootFiles()), std::back_inserter(needed),
                         [](auto file) { return file.getId(); });
  pins_.add(needed);

  const Entry now = with_contents(catalog_, draft);
  for (const auto layer : now->getLayers()) {
    if (!layer.getSealed()) {
      fail(ErrorCode::UNAVAILABLE, view(layer.getId()), " is still being written");
    }
    if (layers_.insert(layer.getId()).second) {
      bytes_ += lacks_copy(layer) ? layer.getStoredBytes() : 0;
      for (const auto copy : layer.getCopies()) {
        known_copies_.push_back({Blob(copy), layer.getId()});
      }
    }
  }
  for (const auto file : now->getBootFiles()) {
    if (boot_files_.insert(file.getId()).second && file.hasBlob()) {
      known_copies_.push_back({Blob(file.getBlob()), file.getId()});
    }
  }
}

bool Shipment::is_full() const {
  return bytes_ >= kFullBytes || layers_.size() + parcels_.size() >= kFullFiles;
}

// Damage on the node's disk must not reach the bucket, where it would pass every check.
std::vector<Upload> Shipment::open_files() {
  std::vector<Upload> uploads;
  const auto add_upload = [&](const std::string& id, const std::function<Upload()>& open) {
    try {
      upload_keys_[id] = uploads.emplace_back(open()).key;
    } catch (...) {
      results_[upload_keys_[id] = id] = current_failure();
    }
  };
  for (const std::string& id : layers_) {
    if (const auto layer = catalog_.find_layer(LayerId(id)); layer && lacks_copy(**layer)) {
      add_upload(id, [&] {
        for (const auto copy : (*layer)->getCopies()) {
          if (is_dropped(**layer) && !is_held(catalog_, copy)) {
            fail(ErrorCode::CORRUPT, "objects in the bucket's ", names::blob(view(copy.getId())),
                 " are missing");
          }
        }
        verify_layer(catalog_, LayerId(id));
        const Catalog::View now(catalog_);
        return upload_of_file(now.files(), FileId(now.layer(LayerId(id))->getFile()), id);
      });
    }
  }
  for (const std::string& id : boot_files_) {
    if (const auto copy = copy_of_boot_file(id); !copy || !is_held(catalog_, **copy)) {
      add_upload(id, [&] {
        std::ignore = catalog_.files().read_content(FileId(id));
        return upload_of_file(catalog_.files(), FileId(id), id);
      });
    }
  }
  for (const auto& each : parcels_) {
    if (!each.second.empty() && !each.second.back()->hasBlob()) {
      add_upload(each.first,
                 [&] { return upload_of(catalog_, RepositoryId(each.first), each.second.back()); });
    }
  }
  return uploads;
}

void Shipment::record_copies() {
  catalog_.commit(Durability::kDeferred, [&](Transaction& transaction) {
    for (const auto& [id, key] : upload_keys_) {
      const Blob* blob = std::get_if<Blob>(&results_.at(key));
      if (blob != nullptr && boot_files_.contains(id)) {
        transaction.batch().put(keys::copy_of(id), encode(*blob));
      }
      const auto layer =
          blob != nullptr && layers_.contains(id) ? transaction.find_layer(LayerId(id)) : std::nullopt;
      if (layer && view((*layer)->getFile()) == key) {
        put_layer(transaction, layer->with([&](auto root) { root.initCopies(1).setWithCaveats(0, **blob); }));
        hint_merge(transaction, LayerId(id));
      }
    }
  });
}

void Shipment::send(Uploader& uploader) {
  take_holds(catalog_, bucket_, known_copies_, Certainty::kUnknown, pins_);
  results_.merge(uploader.send(open_files(), pins_));
  record_copies();
}

Entry Shipment::completed(const Entry& draft) const {
  const auto blob_for = [this](const std::string& id) {
    const auto key = upload_keys_.find(id);
    const auto& result = key == upload_keys_.end() ? Blob() : results_.at(key->second);
    if (const auto* failure = std::get_if<Failure>(&result)) {
      fail(failure->code, failure->message);
    }
    return std::get<Blob>(result);
  };
  if (draft->hasRepository()) {
    const Blob newest = blob_for(draft->getSubject());
    return draft.with([&](auto root) {
      const std::vector<Parcel>& parcels = parcels_.at(draft->getSubject());
      fill_structs(root.initParcels(parcels.size()), parcels);
      if (newest->hasId()) {
        root.getParcels()[parcels.size() - 1].setBlob(*newest);
      }
    });
  }
  Entry entry = with_contents(catalog_, draft);
  std::ranges::for_each(items_of(entry->getLayers()), [&](auto layer) { blob_for(layer.getId()); });
  std::ranges::for_each(items_of(entry->getBootFiles()), [&](auto file) { blob_for(file.getId()); });
  return entry;
}

}  // namespace ramet::storage
