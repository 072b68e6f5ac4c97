#pragma once

#include <spdlog/logger.h>

#include <set>

#include "ramet/actors/settings.h"
#include "ramet/storage/catalog.h"

namespace ramet {

// The node's guest, with its files in the store.
struct StoredGuest {
  Message<records::Guest> boot;
  std::optional<FileId> root_layer;
  uint64_t root_bytes = 0;

  [[nodiscard]] std::vector<FileId> files() const;

  // Changes whenever a booted guest would.
  [[nodiscard]] std::string edition() const;
};

// What a node's actors share. Any thread may use it.
class Services {
 public:
  Services(NodeSettings node_settings, std::shared_ptr<spdlog::logger> logger);

  // A mapping can't check a page as it is read, so a memory layer is checked whole before its first use.
  void verify_once(const FileId& memory_layer);
  void mark_verified(const FileId& memory_layer);
  void forget_verified(const std::vector<FileId>& files);

  const NodeSettings settings;
  const std::shared_ptr<spdlog::logger> log;
  storage::Catalog catalog;
  const StoredGuest guest;

 private:
  std::mutex mutex_;
  std::set<FileId> verified_;
};

Message<api::VmInfo> describe_vm(records::Vm::Reader record, const std::string& node_id);

// Whether the record says that the VM has a VMM.
inline bool has_vmm(records::Vm::Reader record) {
  return record.getState() == api::VmState::RUNNING || record.getState() == api::VmState::SUSPENDING;
}

}  // namespace ramet
