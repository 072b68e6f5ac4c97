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
      guest(store_guest(settings.guest, catalog.files())),
      admission(settings.admission),
      confinement(settings, log) {}

uint64_t Services::stored_bytes() const {
  uint64_t bytes = catalog.stored_bytes();
  for (const VmId& vm : admission.vms()) {
    if (const auto record = catalog.find_vm(vm); record && (*record)->getTopLayer().size() > 0) {
      bytes += catalog.files().allocated_bytes(FileId((*record)->getTopLayer()));
    }
  }
  return bytes;
}

}  // namespace ramet
