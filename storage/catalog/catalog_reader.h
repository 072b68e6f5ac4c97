// The questions that can be asked of the catalog, at one instant or within a transaction.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/machine.capnp.h"
#include "ramet/schema/records.capnp.h"
#include "ramet/storage/catalog/database.h"

namespace ramet::storage {

// Of a node's events, and of each tenant's before those. So no tenant can push another's out.
constexpr uint64_t kKeptEvents = 100'000;
constexpr uint64_t kKeptTailEvents = 10'000;

using VmRecord = Message<records::Vm>;
using Manifest = Message<records::Snapshot>;
using LayerRecord = Message<records::Layer>;
using SnapshotInfo = Message<api::SnapshotInfo>;
using RepositoryRecord = Message<records::Repository>;
using CachedStep = Message<records::CachedStep>;
using PreparedHandover = Message<records::PreparedHandover>;

// A repository's refs, and the objects that they name.
using Refs = std::map<std::string, std::string>;

// Whether the record says that the VM has a VMM.
inline bool has_vmm(records::Vm::Reader record) {
  return record.getState() == api::VmState::RUNNING || record.getState() == api::VmState::SUSPENDING;
}

// As the API shows it.
inline api::VmState shown_state(records::Vm::Reader record) {
  if (record.getMove().getTo().size() > 0) {
    return api::VmState::MIGRATING;
  }
  return record.getHeld() ? api::VmState::HELD : record.getState();
}

inline bool has_unfinished_move(records::Vm::Reader record) {
  return record.getMove().getTo().size() > 0 || record.getMove().getWakes();
}

// The failure of a call that came during a hand-over. Nothing of it was done, so it may be repeated.
[[noreturn]] void fail_as_moving(std::string_view subject);
bool is_moving(const Failure& failure);

// Whether only the bucket has the layer.
inline bool is_dropped(records::Layer::Reader layer) {
  return layer.getFile().size() == 0;
}

// Stands for an idempotency key where hand-overs are looked up.
inline std::string key_subject(std::string_view tenant, std::string_view key) {
  return concat("key/", tenant, "/", key);
}

// A tenant's image is a published snapshot of a disk, whose name begins so. No other snapshot's name has a
// colon.
constexpr std::string_view kImagePrefix = "image:";
inline std::string stored_image_name(std::string_view name) {
  return concat(kImagePrefix, name);
}

inline bool is_evictable(records::Vm::Reader record) {
  return record.getPolicy().getPersistence() == api::Persistence::STICKY && !has_vmm(record) &&
         record.getState() != api::VmState::STARTING;
}

// The questions that the catalog answers. Those that return no optional throw `notFound`, also for what is
// another tenant's than the one that is given. An empty tenant stands for all, except where a name is looked
// up.
class CatalogReader {
 public:
  explicit CatalogReader(const KeyValues& source) : source_(source) {}

  [[nodiscard]] std::optional<VmRecord> find_vm(const VmId& id) const;
  [[nodiscard]] VmRecord vm(const VmId& id) const;
  [[nodiscard]] VmRecord vm(std::string_view tenant, const VmId& id) const;
  [[nodiscard]] std::vector<VmRecord> vms(std::string_view tenant, std::string_view after,
                                          size_t limit) const;
  void for_each_vm(const std::function<void(const VmRecord&)>& visit) const;

  // These three know the names on all nodes. The last throws `alreadyExists` if another VM has the name.
  [[nodiscard]] std::optional<std::string> find_named_vm(std::string_view tenant,
                                                         std::string_view name) const;
  [[nodiscard]] VmId vm_id(std::string_view tenant, std::string_view id_or_name) const;
  void require_free_vm_name(std::string_view tenant, std::string_view name, std::string_view id = "") const;

  // The VMs whose lifetimes end first, with those ends.
  [[nodiscard]] std::vector<std::pair<int64_t, VmId>> first_lifetime_ends(size_t limit) const;

  // The hash of a cached step and its tenant, or else a sticky VM. The whole node spares those that its
  // bucket has, since it can drop their layers instead.
  [[nodiscard]] std::optional<Message<records::Reference>> next_to_evict(std::string_view tenant) const;

  [[nodiscard]] std::optional<Manifest> find_snapshot(const SnapshotId& id) const;
  [[nodiscard]] Manifest snapshot(const SnapshotId& id) const;
  [[nodiscard]] Message<saved::Machine> machine(const SnapshotId& id) const;

  // The newest stored memory that this snapshot descends from, or its own. Empty if there is none.
  [[nodiscard]] std::string base_memory(const SnapshotId& id) const;

  [[nodiscard]] SnapshotInfo published(const SnapshotId& id) const;
  [[nodiscard]] SnapshotInfo published(std::string_view tenant,
                                       std::string_view id_or_name) const;  // Or borrowed.
  [[nodiscard]] SnapshotId snapshot_id(std::string_view tenant,
                                       std::string_view id_or_name) const;  // On any node.
  [[nodiscard]] std::vector<SnapshotInfo> published(std::string_view tenant, std::string_view after,
                                                    size_t limit) const;

  // The first knows the images on all nodes. The second needs it to be here or borrowed, and else is
  // `unavailable`.
  [[nodiscard]] std::optional<SnapshotId> find_image(std::string_view tenant, std::string_view name) const;
  [[nodiscard]] SnapshotInfo image(const SnapshotId& id) const;

  // Throws `alreadyExists` if another snapshot has this name.
  void require_free_name(std::string_view tenant, std::string_view name, std::string_view id = "") const;

  [[nodiscard]] std::optional<LayerRecord> find_layer(const LayerId& id) const;
  [[nodiscard]] LayerRecord layer(const LayerId& id) const;

  // A layer and its ancestors, oldest first. An empty `top` has none.
  [[nodiscard]] std::vector<LayerRecord> chain(std::string_view top) const;

  // The layer on top of this one, if nothing else refers to this one.
  [[nodiscard]] std::optional<LayerId> sole_child(const LayerId& id) const;

  [[nodiscard]] std::optional<LayerId> next_merge_hint() const;
  [[nodiscard]] uint64_t stored_bytes() const;  // Only this one leaves the dropped layers out.
  [[nodiscard]] uint64_t dropped_bytes() const;
  [[nodiscard]] uint64_t stored_bytes(std::string_view tenant) const;
  [[nodiscard]] uint64_t stored_bytes(const VmId& id) const;

  [[nodiscard]] bool has_member(const TreeId& tree, const VmId& id) const;
  [[nodiscard]] std::vector<Message<records::TreeMember>> members(const TreeId& tree, std::string_view after,
                                                                  size_t limit) const;

  [[nodiscard]] std::optional<Message<records::Template>> find_template(std::string_view tenant,
                                                                        api::VmSize::Reader size,
                                                                        std::string_view image) const;
  [[nodiscard]] bool has_templates(std::string_view tenant) const;
  [[nodiscard]] std::optional<Message<records::IdempotentResult>> find_result(std::string_view tenant,
                                                                              std::string_view key) const;
  [[nodiscard]] std::optional<CachedStep> find_cached_step(std::string_view tenant,
                                                           std::string_view hash) const;

  [[nodiscard]] std::optional<Message<api::TenantInfo>> find_tenant(std::string_view name) const;
  [[nodiscard]] Message<api::TenantInfo> tenant(std::string_view name) const;
  [[nodiscard]] std::vector<Message<api::TenantInfo>> tenants(std::string_view after, size_t limit) const;

  // How many things the tenant has whose ids have this prefix.
  [[nodiscard]] uint64_t count_owned(std::string_view tenant, std::string_view kind) const;
  [[nodiscard]] bool owns_nothing(std::string_view tenant) const;  // No VM, snapshot or repository.
  [[nodiscard]] uint64_t count_cached_steps(std::string_view tenant) const;

  // A VM's is up to this instant, and a tenant's lacks what its VMs have used since they last started.
  [[nodiscard]] Message<records::Meter> meter(records::Vm::Reader vm, int64_t now_unix_nanos) const;
  [[nodiscard]] Message<records::Meter> meter(std::string_view tenant) const;
  [[nodiscard]] Message<records::Meter> settled_meter(const VmId& id) const;
  [[nodiscard]] int64_t last_alive_unix_nanos() const;

  [[nodiscard]] std::optional<Message<records::Token>> find_token(const TokenId& id) const;
  [[nodiscard]] std::vector<Message<api::TokenInfo>> tokens(std::string_view tenant, std::string_view after,
                                                            size_t limit) const;

  // Those that take a tenant also find a repository on another node, with only its id, name and tenant.
  [[nodiscard]] std::optional<RepositoryRecord> find_repository(const RepositoryId& id) const;
  [[nodiscard]] std::optional<RepositoryRecord> find_repository(std::string_view tenant,
                                                                std::string_view id_or_name) const;
  [[nodiscard]] RepositoryRecord repository(const RepositoryId& id) const;
  [[nodiscard]] RepositoryRecord repository(std::string_view tenant, std::string_view id_or_name) const;
  [[nodiscard]] std::vector<Message<api::RepositoryInfo>> repositories(std::string_view tenant,
                                                                       std::string_view after,
                                                                       size_t limit) const;
  void require_free_repository_name(std::string_view tenant, std::string_view name,
                                    std::string_view id = "") const;
  void for_each_repository(const std::function<void(const RepositoryRecord&)>& visit) const;

  // Those whose names have this prefix, without it.
  [[nodiscard]] Refs refs(const RepositoryId& id, std::string_view prefix = "", std::string_view after = "",
                          size_t limit = SIZE_MAX) const;

  [[nodiscard]] uint64_t last_event() const;
  [[nodiscard]] std::optional<Message<api::Event>> find_event(uint64_t number) const;

  // The number after which all of this tenant's events are still kept, or else all of the node's.
  [[nodiscard]] uint64_t last_lost_event(std::string_view tenant) const;

  // A tenant's events that have left the node's log, by their numbers.
  [[nodiscard]] std::map<uint64_t, Message<api::Event>> tail(std::string_view tenant, uint64_t after,
                                                             size_t limit) const;

  [[nodiscard]] uint64_t reference_count(std::string_view target) const;

  // catalog_reader_cluster.cpp
  [[nodiscard]] bool is_in_cluster() const;
  [[nodiscard]] std::string tenant_of(std::string_view id) const;  // Empty unless this node has it.
  [[nodiscard]] std::vector<Message<records::Notice>> notices(std::string_view after, size_t limit) const;
  [[nodiscard]] std::optional<Message<records::Notice>> find_notice(std::string_view subject) const;
  [[nodiscard]] std::optional<std::string> shared(std::string_view key) const;
  [[nodiscard]] std::map<std::string, std::string> all_shared(std::string_view prefix) const;
  [[nodiscard]] std::optional<RepositoryRecord> find_repository_anywhere(const RepositoryId& id) const;
  [[nodiscard]] std::vector<PreparedHandover> handovers() const;
  [[nodiscard]] std::optional<PreparedHandover> find_handover(std::string_view id) const;
  [[nodiscard]] bool is_in_handover(std::string_view subject) const;
  void require_no_handover(std::string_view subject) const;
  [[nodiscard]] std::vector<Message<records::TreeMember>> lineage(records::Vm::Reader vm) const;
  [[nodiscard]] std::vector<Message<records::IdempotentResult>> results(std::string& cursor,
                                                                        size_t limit) const;

  [[nodiscard]] const KeyValues& source() const { return source_; }

 protected:
  // Zero if there is no such key.
  [[nodiscard]] uint64_t count_at(std::string_view key) const;

 private:
  // The id that has this name, here or on another node. `key` is the name's own.
  [[nodiscard]] std::optional<std::string> find_named(std::string_view key, std::string_view kind,
                                                      std::string_view tenant, std::string_view name) const;

  template <typename Id>
  [[nodiscard]] std::optional<Id> first_reference(std::string_view prefix) const;

  template <typename Record, typename Kind>
  [[nodiscard]] std::vector<Message<Record>> list_owned(std::string_view prefix, std::string_view tenant,
                                                        std::string_view after, size_t limit) const;

  const KeyValues& source_;
};

}  // namespace ramet::storage
