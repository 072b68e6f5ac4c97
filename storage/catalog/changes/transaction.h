// One atomic change to the catalog. The other files of this folder have the changes themselves.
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

// Records refer to snapshots, layers and files, and each of those has a count of its
// references. One whose count is zero at the end is collected, and gives up its own references in turn.
class Transaction : public CatalogReader {
 public:
  // What the changes so far mean for the commit.
  struct Notes {
    std::set<std::string> suspects;  // They are new, or have lost a reference.
    std::vector<TokenId> deleted_tokens;
    std::set<std::string> changed;  // The subjects whose entries in a bucket may be out of date.
    bool is_mirroring = false;      // The changes come from etcd, and so leave no notices.
    bool has_notices = false;
    bool has_events = false;
    bool has_merge_hints = false;
  };

  Transaction(Database::Batch& batch, const Vault& vault)
      : CatalogReader(batch), batch_(batch), vault_(vault) {}

  // A pin keeps a snapshot, a layer or a file for work in progress. The next node drops those that are left.
  void pin(std::string_view target);
  void unpin(std::string_view target);
  void unpin_all();

  // The rest is for the changes in this folder.
  [[nodiscard]] Database::Batch& batch() const { return batch_; }
  [[nodiscard]] const Vault& vault() const { return vault_; }
  void replace_references(const Targets& before, const Targets& after);
  void add_to_count(std::string_view key, int64_t change);
  void erase_all(std::string_view prefix);
  using CatalogReader::count_at;

  Notes notes;

 private:
  Database::Batch& batch_;
  const Vault& vault_;
};

}  // namespace ramet::storage
