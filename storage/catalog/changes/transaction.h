#pragma once

#include <chrono>
#include <set>

#include "ramet/storage/catalog/changes/references.h"
#include "ramet/storage/catalog/vault.h"

namespace ramet::storage {

// What a commit left without a reference.
struct Garbage {
  std::vector<SnapshotId> snapshots;
  std::vector<FileId> files;
};

// Changes to the catalog. Records refer to snapshots, layers and files, and each of those has a count of its
// references. One whose count is zero at the end is collected, and gives up its own references in turn.
class Transaction : public CatalogReader {
 public:
  static constexpr size_t kMaxTemplates = 32;  // Of one tenant.
  static constexpr std::chrono::hours kResultLifetime{24};

  Transaction(Database::Batch& batch, const Vault& vault)
      : CatalogReader(batch), batch_(batch), vault_(vault) {}

  // These record events too. The first also adds the VM to its fork tree.
  void add_vm(const VmRecord& record, std::chrono::nanoseconds parent_pause);
  void update_vm(const VmRecord& record);  // An event only if the state changes.
  void replace_vm(const VmRecord& record, api::Event::Kind kind);
  void delete_vm(const VmId& id, api::Cause cause);
  void publish(const SnapshotInfo& info);
  void unpublish(const SnapshotId& id);

  void put_snapshot(const Manifest& manifest);
  void put_machine(const SnapshotId& id, const Message<saved::Machine>& machine);
  void put_layer(const LayerRecord& record);
  void hint_merge(const LayerId& id);
  void drop_merge_hint(const LayerId& id);

  // A pin keeps a snapshot, a layer or a file for work in progress. The next node drops those that are left.
  void pin(std::string_view target);
  void unpin(std::string_view target);
  void unpin_all();

  // Beyond kMaxTemplates, the oldest goes.
  void put_template(const Message<records::Template>& record);
  void delete_templates_except(const std::set<std::string>& editions);
  void delete_templates_of(std::string_view tenant);

  // For a store whose records have them in the clear.
  void seal_passwords();

  // Replaces any with the same hash. Beyond the tenant's limit, its least recently used goes.
  void put_cached_step(const CachedStep& step);
  void delete_cached_step(std::string_view tenant, std::string_view hash);
  void delete_cached_steps(std::string_view tenant);

  // Does nothing for a result without a key. Also forgets a few whose time is up.
  void put_result(const Message<records::IdempotentResult>& result, int64_t now_unix_nanos);

  // transaction_tenants.cpp
  void put_tenant(const Message<api::TenantInfo>& info);
  void delete_tenant(std::string_view name);
  void add_token(const Message<records::Token>& token);     // Also forgets a few that have expired.
  void insert_token(const Message<records::Token>& token);  // With no checks.
  void delete_token(const TokenId& id);
  void note_alive();

  // For a VM whose VMM has ended while no node was there to see it.
  void stop_meter_at_last_alive(const VmId& id);

  // Gives the default tenant all that a store without tenants has.
  void introduce_tenants();

  // transaction_repositories.cpp. These record events too, the second only if the refs have changed.
  void add_repository(const RepositoryRecord& record, const Refs& refs);
  void update_repository(const RepositoryRecord& record, const std::optional<Refs>& refs);
  void delete_repository(const RepositoryId& id);

  // transaction_cluster.cpp. From the first on, each change that etcd must know of leaves a notice.
  void enlist_things();
  void notify(std::string_view subject, records::Notice::Change change, std::string_view tenant = "",
              std::string_view name = "");
  void drop_notice(records::Notice::Reader notice);  // Unless there is a later one.

  // The changes that follow come from etcd.
  void begin_mirroring() { is_mirroring_ = true; }
  void put_shared(std::string_view key, std::optional<std::string_view> value);

  void put_borrowed(const SnapshotInfo& info);
  void add_to_meter(std::string_view tenant, records::Meter::Reader more, double sign = 1);
  void put_handover(const PreparedHandover& handover);
  void conclude(const PreparedHandover& handover, records::Verdict verdict);

  // For the catalog, at the end.
  Garbage collect();
  [[nodiscard]] bool has_events() const { return has_events_; }
  [[nodiscard]] bool has_notices() const { return has_notices_; }
  [[nodiscard]] bool has_merge_hints() const { return has_merge_hints_; }
  [[nodiscard]] const std::vector<TokenId>& deleted_tokens() const { return deleted_tokens_; }

 private:
  void put_vm(const VmId& id, const std::optional<VmRecord>& before, const std::optional<VmRecord>& after);
  void replace_layer(const LayerId& id, const std::optional<LayerRecord>& after);
  void replace_references(const Targets& before, const Targets& after);
  void add_to_count(std::string_view key, int64_t change);
  void prune_member(const TreeId& tree, const VmId& id);
  std::optional<Message<records::TreeMember>> add_to_children(const TreeId& tree, std::string_view member,
                                                              int change);
  void delete_templates(std::string_view prefix,
                        const std::function<bool(records::Template::Reader)>& is_doomed);
  [[nodiscard]] PreparedHandover sealed(const PreparedHandover& handover) const;

  void erase_all(std::string_view prefix);
  void index_evictable(std::string_view key, std::string_view tenant, std::optional<std::string_view> target);

  void own(std::string_view tenant, std::string_view kind, std::string_view id);
  void disown(std::string_view tenant, std::string_view kind, std::string_view id);
  void charge_bytes(std::string_view tenant, std::string_view vm, int64_t change);
  void settle_meter(records::Vm::Reader record, int64_t until_unix_nanos, bool runs_on);
  void delete_tokens(std::string_view index);

  void put_repository(const std::optional<RepositoryRecord>& before, const RepositoryRecord& after);
  std::vector<Message<api::RefChange>> replace_refs(const RepositoryId& id, const Refs& after);

  // These neither make nor destroy anything in the cluster.
  void insert_vm(const VmRecord& record, api::Event::Kind kind);
  void remove_vm(const VmRecord& record);
  void insert_published(const SnapshotInfo& info);
  void remove_published(const SnapshotInfo& info);
  void insert_repository(const RepositoryRecord& record, const Refs& refs);
  void remove_repository(const RepositoryRecord& record);

  void require_acceptable(records::PreparedHandover::Reader handover) const;
  void let_go(std::string_view id);
  void take_in(records::PreparedHandover::Reader handover);
  void graft(const TreeId& tree, capnp::List<records::TreeMember>::Reader lineage);

  // transaction_events.cpp
  void add_vm_event(api::Event::Kind kind, records::Vm::Reader record, api::Cause cause);
  void add_snapshot_event(api::Event::Kind kind, api::SnapshotInfo::Reader info);
  void add_event(const Message<api::Event>& event);
  void move_to_tail(uint64_t number);

  Database::Batch& batch_;
  const Vault& vault_;
  std::set<std::string> suspects_;  // They are new, or have lost a reference.
  std::vector<TokenId> deleted_tokens_;
  bool is_mirroring_ = false;
  bool has_notices_ = false;
  bool has_events_ = false;
  bool has_merge_hints_ = false;
};

}  // namespace ramet::storage
