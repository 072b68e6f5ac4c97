#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <vector>

#include "ramet/schema/id.h"
#include "ramet/schema/machine.capnp.h"
#include "ramet/schema/records.capnp.h"
#include "ramet/storage/database.h"
#include "ramet/storage/file_store.h"

namespace ramet::storage {

using VmRecord = Message<records::Vm>;
using Manifest = Message<records::Snapshot>;

// The questions that the catalog answers. Those that return no optional throw `notFound`.
class CatalogReader {
 public:
  explicit CatalogReader(const KeyValues& source) : source_(source) {}

  [[nodiscard]] std::optional<VmRecord> find_vm(const VmId& id) const;
  [[nodiscard]] VmRecord vm(const VmId& id) const;
  [[nodiscard]] std::vector<VmRecord> vms(std::string_view after, size_t limit) const;

  [[nodiscard]] std::optional<Manifest> find_snapshot(const SnapshotId& id) const;
  [[nodiscard]] Manifest snapshot(const SnapshotId& id) const;
  [[nodiscard]] Message<saved::Machine> machine(const SnapshotId& id) const;

  // A snapshot's whole disk, oldest layer first.
  [[nodiscard]] std::vector<FileId> disk_layers(const SnapshotId& id) const;

  // The memory of this snapshot or, if it isn't durable, of its nearest ancestor that is.
  [[nodiscard]] std::vector<FileId> durable_memory_layers(const SnapshotId& id) const;

  [[nodiscard]] std::vector<Message<records::TreeMember>> members(const TreeId& tree, std::string_view after,
                                                                  size_t limit) const;

  [[nodiscard]] std::optional<Message<records::Template>> find_template(api::VmSize::Reader size) const;
  [[nodiscard]] std::optional<Message<records::Receipt>> find_receipt(std::string_view key) const;

  [[nodiscard]] bool is_referenced(const FileId& id) const;

 private:
  // Visits a snapshot and then its ancestors, while `visit` returns true.
  void walk_up(const SnapshotId& id, const std::function<bool(const Manifest&)>& visit) const;

  const KeyValues& source_;
};

// What a commit left without a reference.
struct Garbage {
  std::vector<SnapshotId> snapshots;
  std::vector<FileId> files;
};

// Changes to the catalog. Records refer to snapshots and files, and each of those has a count of its
// references. When that falls to zero it is collected, and gives up its own references in turn.
class Transaction : public CatalogReader {
 public:
  static constexpr size_t kMaxTemplates = 32;
  static constexpr std::chrono::hours kReceiptLifetime{24};

  explicit Transaction(Database::Batch& batch) : CatalogReader(batch), batch_(batch) {}

  // Adds a VM to the catalog and to its fork tree.
  void add_vm(const VmRecord& record, std::chrono::nanoseconds parent_pause);
  void update_vm(const VmRecord& record);
  void delete_vm(const VmId& id);

  // Something must refer to a new snapshot before the commit.
  void put_snapshot(const Manifest& manifest);
  void put_machine(const SnapshotId& id, const Message<saved::Machine>& machine);

  // A pin keeps a snapshot or a file for work in progress. The next node drops those that are left.
  void pin(std::string_view target);
  void unpin(std::string_view target);
  void unpin_all_except(const std::vector<FileId>& files);

  // Beyond kMaxTemplates, the oldest goes.
  void put_template(const Message<records::Template>& record);
  void delete_templates_except(std::string_view edition);

  // Also forgets a few receipts whose time is up.
  void put_receipt(const Message<records::Receipt>& receipt, int64_t now_unix_nanos);

  [[nodiscard]] const Garbage& garbage() const { return garbage_; }

 private:
  using Targets = std::vector<std::string>;

  void replace_references(const Targets& before, const Targets& after);
  uint64_t add_to_count(const std::string& target, int change);
  void prune_member(const TreeId& tree, const VmId& id);
  std::optional<Message<records::TreeMember>> add_to_children(const TreeId& tree, std::string_view member,
                                                              int change);
  void delete_template(const Message<records::Template>& record);

  Database::Batch& batch_;
  Garbage garbage_;
};

// A node's records. Any thread may use it.
class Catalog : public CatalogReader {
 public:
  Catalog(const fs::path& directory, FileStore files);

  [[nodiscard]] const std::string& node_id() const { return node_id_; }
  [[nodiscard]] const FileStore& files() const { return files_; }

  // Applies all the changes, or none if they throw. A commit that frees files is always synced, and then
  // removes them. Deferred commits survive the node's crash, and reach the disk with the next synced one.
  Garbage commit(Durability durability, const std::function<void(Transaction&)>& changes);

  // Removes the files that an interrupted operation left. No other operation may be under way.
  void remove_unreferenced_files();

 private:
  Catalog(std::unique_ptr<Database> database, FileStore files);

  std::unique_ptr<Database> database_;
  FileStore files_;
  std::string node_id_;
  std::mutex writer_;
};

}  // namespace ramet::storage
