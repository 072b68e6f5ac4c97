#include "ramet/actors/services.h"

#include "ramet/schema/error.h"
#include "ramet/storage/layer.h"

namespace ramet {
namespace {

StoredGuest store_guest(const GuestSettings& settings, const storage::FileStore& files) {
  StoredGuest guest;
  guest.boot = Message<records::Guest>::build([&](auto boot) {
    boot.setKernel(files.import_file(settings.kernel).str());
    if (!settings.initramfs.empty()) {
      boot.setInitramfs(files.import_file(settings.initramfs).str());
    }
    boot.setCommandLine(settings.command_line);
    if (!settings.ready_text.empty()) {
      boot.setReadyText(settings.ready_text);
    }
  });
  if (!settings.root_disk.empty()) {
    guest.root_layer = files.import_ext4_image(settings.root_disk);
    guest.root_bytes = File::open(settings.root_disk).size();
  }
  return guest;
}

}  // namespace

std::vector<FileId> StoredGuest::files() const {
  std::vector<FileId> ids = {FileId(boot->getKernel())};
  if (boot->hasInitramfs()) {
    ids.emplace_back(boot->getInitramfs());
  }
  if (root_layer) {
    ids.push_back(*root_layer);
  }
  return ids;
}

std::string StoredGuest::edition() const {
  return concat(std::hex, storage::checksum(boot.bytes()), "/", root_layer ? root_layer->str() : "");
}

Services::Services(NodeSettings node_settings, std::shared_ptr<spdlog::logger> logger)
    : settings(std::move(node_settings)),
      log(std::move(logger)),
      catalog(settings.home / "catalog", storage::FileStore(settings.home / "files")),
      guest(store_guest(settings.guest, catalog.files())) {}

void Services::verify_once(const FileId& memory_layer) {
  if (const std::lock_guard lock(mutex_); verified_.contains(memory_layer)) {
    return;
  }
  storage::Layer::open(memory_layer.str(), catalog.files().open(memory_layer)).verify();
  mark_verified(memory_layer);
}

void Services::mark_verified(const FileId& memory_layer) {
  const std::lock_guard lock(mutex_);
  verified_.insert(memory_layer);
}

void Services::forget_verified(const std::vector<FileId>& files) {
  const std::lock_guard lock(mutex_);
  for (const FileId& file : files) {
    verified_.erase(file);
  }
}

Message<api::VmInfo> describe_vm(records::Vm::Reader record, const std::string& node_id) {
  return Message<api::VmInfo>::build([&](auto info) {
    info.setId(record.getId());
    info.setState(record.getState());
    info.setReason(record.getReason());
    info.setNode(node_id);
    info.setParent(record.getParent());
    info.setTree(record.getTree());
    info.setSize(record.getSize());
    info.setCreatedUnixNanos(record.getCreatedUnixNanos());
    info.setVmmPid(record.getVmmPid());
  });
}

}  // namespace ramet
