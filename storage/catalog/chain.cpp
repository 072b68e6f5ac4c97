#include "ramet/storage/catalog/chain.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ramet/schema/error.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/storage/catalog/merge.h"

namespace ramet::storage {
namespace {

// Until the file is closed.
void lock(const File& file) {
  check(TEMP_FAILURE_RETRY(::flock(file.get(), LOCK_EX)), "lock a layer");
}

std::string stamp_of(const File& file) {
  struct stat status{};
  check(::fstat(file.get(), &status), "look at a layer");
  return concat(host_boot(), "/", status.st_ctim.tv_sec, ".", status.st_ctim.tv_nsec);
}

Trust trust_in(const LayerRecord& layer, const File& file) {
  const auto change_time = [](std::string_view stamp) { return stamp.substr(stamp.find('/') + 1); };
  const std::string stamp = stamp_of(file);
  const std::string_view noted = view(layer->getVerified());
  if (noted.empty()) {
    return Trust::kDamaged;
  }
  if (change_time(noted) != change_time(stamp)) {
    return Trust::kChanged;
  }
  return noted == stamp ? Trust::kVerified : Trust::kBeforeBoot;
}

File open_file_of(const LayerRecord& layer, const FileStore& files) {
  if (is_dropped(*layer)) {
    fail(ErrorCode::UNAVAILABLE, "only the bucket has ", view(layer->getId()),
         "; the node needs its [bucket] settings");
  }
  return files.open(FileId(layer->getFile()));
}

void note_check(Catalog& catalog, const LayerRecord& layer, const std::string& stamp) {
  catalog.commit(Durability::kDeferred, [&](Transaction& transaction) {
    const auto now = transaction.find_layer(LayerId(layer->getId()));
    if (now && (*now)->getFile() == layer->getFile()) {
      put_layer(transaction, now->with([&](auto root) { root.setVerified(stamp); }));
    }
  });
}

std::vector<std::pair<LayerRecord, File>> open_unverified(Catalog& catalog, std::string_view top) {
  const Catalog::View now(catalog);
  std::vector<std::pair<LayerRecord, File>> unverified;
  for (const LayerRecord& layer : now.chain(top)) {
    if (is_dropped(*layer)) {
      continue;
    }
    File file = open_file_of(layer, now.files());
    if (trust_in(layer, file) != Trust::kVerified) {
      unverified.emplace_back(layer, std::move(file));
    }
  }
  return unverified;
}

void verify_layer(Catalog& catalog, const LayerRecord& layer, const File& file, const std::stop_token& stop) {
  const std::string stamp = stamp_of(file);
  if (const auto now = catalog.find_layer(LayerId(layer->getId()));
      now && view((*now)->getVerified()) == stamp) {
    return;
  }
  try {
    Layer::open(layer->getFile(), File::duplicate(file.get())).verify(stop);
  } catch (const kj::Exception&) {
    // An I/O error counts too.
    if (!stop.stop_requested()) {
      note_check(catalog, layer, "");
    }
    throw;
  }
  note_check(catalog, layer, stamp);
}

}  // namespace

const std::string& host_boot() {
  static const std::string id = read_file("/proc/sys/kernel/random/boot_id").substr(0, 36);
  return id;
}

std::vector<OpenFile> open_chain(const Catalog::View& view, std::string_view top) {
  std::vector<OpenFile> files;
  for (const LayerRecord& layer : view.chain(top)) {
    File file = open_file_of(layer, view.files());
    const Trust trust = trust_in(layer, file);
    files.push_back({FileId(layer->getFile()), std::move(file), trust});
  }
  return files;
}

LayerStack stack_of(std::vector<OpenFile> files) {
  LayerStack stack;
  for (OpenFile& each : files) {
    stack.push(Layer::open(each.id.str(), std::move(each.file)));
  }
  return stack;
}

LayerRecord with_sealed_file(const LayerRecord& record, const FileStore& files, const FileId& file) {
  const File opened = files.open(file);
  return record.with([&](auto root) {
    root.setFile(file.str());
    root.setSealed(true);
    root.setStoredBytes(opened.allocated_bytes());
    root.setVerified(stamp_of(opened));
  });
}

std::string add_sealed_layer(Transaction& transaction, const FileStore& files, const FileId& file,
                             std::string_view parent, const Owner& owner) {
  const auto record = LayerRecord::build([&](auto root) {
    root.setId(LayerId::generate().str());
    root.setParent(std::string(parent));
    root.setTenant(owner.tenant);
    root.setVm(owner.vm);
  });
  put_layer(transaction, with_sealed_file(record, files, file));
  return record->getId();
}

void mark_sealed(Transaction& transaction, const FileStore& files, std::string_view top) {
  for (const LayerRecord& layer : transaction.chain(top)) {
    if (!layer->getSealed()) {
      put_layer(transaction, with_sealed_file(layer, files, FileId(layer->getFile())));
    }
  }
}

Trust trust_in(const std::vector<OpenFile>& chain) {
  return chain.empty() ? Trust::kVerified : std::ranges::max_element(chain, {}, &OpenFile::trust)->trust;
}

void verify_chain(Catalog& catalog, std::string_view top) {
  for (auto& [layer, file] : open_unverified(catalog, top)) {
    const File turn = std::move(file);
    lock(turn);
    verify_layer(catalog, layer, turn, {});
  }
}

void verify_layer(Catalog& catalog, const LayerId& id) {
  for (const auto& [layer, file] : open_unverified(catalog, id.str())) {
    if (view(layer->getId()) == id.str()) {
      verify_layer(catalog, layer, file, {});
    }
  }
}

void verify_chain_in_background(Catalog& catalog, std::string_view top, const std::stop_token& stop) {
  for (const auto& [layer, file] : open_unverified(catalog, top)) {
    verify_layer(catalog, layer, file, stop);
  }
}

VmRecord shift_layers(Transaction& transaction, const FileStore& files, const VmRecord& record) {
  const auto layer = LayerRecord::build([&](auto root) {
    root.setId(LayerId::generate().str());
    root.setParent(record->getDisk());
    root.setFile(record->getTopLayer());
    root.setStoredBytes(files.allocated_bytes(FileId(record->getTopLayer())));
    root.setTenant(record->getTenant());
    root.setVm(record->getId());
  });
  put_layer(transaction, layer);
  return record.with([&](auto root) {
    root.setDisk(layer->getId());
    root.setTopLayer(record->getNextLayer());
    root.setNextLayer("");
  });
}

void salvage_disk(Catalog& catalog, const VmId& vm) {
  const Catalog::View before(catalog);
  const VmRecord record = before.vm(vm);
  const FileStore& files = catalog.files();
  const auto salvage = [&](capnp::Text::Reader file) {
    File opened = files.open(FileId(file), O_RDWR);
    // Relatives that share it may be salvaged at the same time.
    lock(opened);
    return Layer::salvage(file, std::move(opened));
  };

  std::string base = record->getDisk();
  std::vector<FileId> added;
  std::optional<NewFile> copy;
  for (const LayerRecord& shared : before.chain(base)) {
    if (shared->getSealed()) {
      continue;
    }
    Layer layer = salvage(shared->getFile());
    if (layer.is_sealed() || view(record->getHostBoot()) != host_boot()) {
      layer.seal_and_sync();
      continue;
    }
    // A relative that still runs knows more of this layer than was flushed, and is the one to seal it.
    // Nothing above it was flushed, since a flush seals all the layers below.
    LayerStack flushed;
    flushed.push(std::move(layer));
    copy.emplace(catalog);
    write_merged(flushed, Layer::create(copy->id().str(), copy->create()));
    files.sync();
    base = shared->getParent();
    added.push_back(copy->id());
    break;
  }
  for (const auto own : {record->getTopLayer(), record->getNextLayer()}) {
    if (own.size() == 0) {
      continue;
    }
    if (Layer layer = salvage(own); layer.extents().size() > 0) {
      layer.seal_and_sync();
      added.emplace_back(own);
    }
  }

  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    const VmRecord now = transaction.vm(vm);
    mark_sealed(transaction, files, base);
    for (const FileId& file : added) {
      base = add_sealed_layer(transaction, files, file, base, {now->getTenant(), vm.str()});
    }
    update_vm(transaction, now.with([&](auto root) {
      root.setDisk(base);
      root.setTopLayer("");
      root.setNextLayer("");
      root.setUnsalvagedBytes(0);
    }));
  });
}

}  // namespace ramet::storage
