#pragma once

#include <optional>
#include <vector>

#include "ramet/schema/id.h"
#include "ramet/schema/machine.capnp.h"
#include "ramet/schema/records.capnp.h"
#include "ramet/storage/database.h"

namespace ramet::storage {

using VmRecord = Message<records::Vm>;
using Manifest = Message<records::Snapshot>;
using LayerRecord = Message<records::Layer>;
using SnapshotInfo = Message<api::SnapshotInfo>;

// Whether the record says that the VM has a VMM.
inline bool has_vmm(records::Vm::Reader record) {
  return record.getState() == api::VmState::RUNNING || record.getState() == api::VmState::SUSPENDING;
}

inline bool is_evictable(records::Vm::Reader record) {
  return record.getPolicy().getPersistence() == api::Persistence::STICKY && !has_vmm(record) &&
         record.getState() != api::VmState::STARTING;
}

// The questions that the catalog answers. Those that return no optional throw `notFound`.
class CatalogReader {
 public:
  explicit CatalogReader(const KeyValues& source) : source_(source) {}

  [[nodiscard]] std::optional<VmRecord> find_vm(const VmId& id) const;
  [[nodiscard]] VmRecord vm(const VmId& id) const;
  [[nodiscard]] std::vector<VmRecord> vms(std::string_view after, size_t limit) const;
  void for_each_vm(const std::function<void(const VmRecord&)>& visit) const;
  [[nodiscard]] std::optional<VmId> next_to_evict() const;

  [[nodiscard]] std::optional<Manifest> find_snapshot(const SnapshotId& id) const;
  [[nodiscard]] Manifest snapshot(const SnapshotId& id) const;
  [[nodiscard]] Message<saved::Machine> machine(const SnapshotId& id) const;

  // The newest stored memory that this snapshot descends from, or its own. Empty if there is none.
  [[nodiscard]] std::string base_memory(const SnapshotId& id) const;

  [[nodiscard]] SnapshotInfo published(std::string_view id_or_name) const;
  [[nodiscard]] std::vector<SnapshotInfo> published(std::string_view after, size_t limit) const;

  // Throws `alreadyExists` if a snapshot has this name.
  void require_free_name(std::string_view name) const;

  [[nodiscard]] std::optional<LayerRecord> find_layer(const LayerId& id) const;
  [[nodiscard]] LayerRecord layer(const LayerId& id) const;

  // A layer and its ancestors, oldest first. An empty `top` has none.
  [[nodiscard]] std::vector<LayerRecord> chain(std::string_view top) const;

  // The layer on top of this one, if nothing else refers to this one.
  [[nodiscard]] std::optional<LayerId> sole_child(const LayerId& id) const;

  [[nodiscard]] std::optional<LayerId> next_merge_hint() const;
  [[nodiscard]] uint64_t stored_bytes() const;

  [[nodiscard]] std::vector<Message<records::TreeMember>> members(const TreeId& tree, std::string_view after,
                                                                  size_t limit) const;

  [[nodiscard]] std::optional<Message<records::Template>> find_template(api::VmSize::Reader size) const;
  [[nodiscard]] std::optional<Message<records::Receipt>> find_receipt(std::string_view key) const;

  [[nodiscard]] uint64_t last_event() const;
  [[nodiscard]] std::optional<Message<api::Event>> find_event(uint64_t number) const;

  [[nodiscard]] uint64_t reference_count(std::string_view target) const;

  [[nodiscard]] const KeyValues& source() const { return source_; }

 protected:
  // Zero if there is no such key.
  [[nodiscard]] uint64_t count_at(std::string_view key) const;

 private:
  template <typename Id>
  [[nodiscard]] std::optional<Id> first_reference(std::string_view prefix) const;

  const KeyValues& source_;
};

}  // namespace ramet::storage
