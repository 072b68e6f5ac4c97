#include "ramet/storage/catalog/catalog.h"

#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/changes/tenants.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"
#include "ramet/storage/catalog/repository_files.h"

namespace ramet::storage {

Catalog::Catalog(const fs::path& home) : Catalog(home, std::make_unique<Database>(home / "catalog")) {}

Catalog::Catalog(const fs::path& home, std::unique_ptr<Database> database)
    : CatalogReader(*database),
      database_(std::move(database)),
      home_(home),
      files_(home / "files"),
      vault_(home) {
  // Reading this record also refuses a catalog that a later release has migrated.
  const auto node = find_record<records::Node>(*database_, keys::kNode);
  if (!node && (!files_.list().empty() || !RepositoryFiles(home).list().empty())) {
    fail(ErrorCode::CORRUPT, home, " holds layers or repositories, but the catalog in ", home / "catalog",
         " is missing or empty; put it back, or remove them too");
  }
  node_id_ = node ? std::string((*node)->getId()) : generate_id("node");
  if (!node || (*node)->getFirstTailEvent() == 0) {
    migrate(node.value_or(Message<records::Node>()));
  }
  forget_clear_passwords();
}

void Catalog::migrate(const Message<records::Node>& node) {
  File::open(home_).sync();
  Database::Batch changes(*database_);
  Transaction transaction(changes, vault_);
  if (!node->getHasTenants()) {
    introduce_tenants(transaction);
  }
  seal_passwords(transaction);
  changes.put(keys::kNode, encode(node.with([&](auto root) {
                root.setNeedsCompaction(root.hasId());
                root.setId(node_id_);
                root.setHasTenants(true);
                root.setFirstTailEvent(last_lost_event("") + 1);
              })));
  changes.commit(Durability::kSynced);
}

// On a full disk this waits for a later start, since only a node that is up can make room.
void Catalog::forget_clear_passwords() {
  const auto node = find_record<records::Node>(*database_, keys::kNode).value_or(Message<records::Node>());
  if (!node->getNeedsCompaction()) {
    return;
  }
  uint64_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(home_ / "catalog")) {
    std::error_code gone_meanwhile;
    bytes += entry.file_size(gone_meanwhile) * (gone_meanwhile ? 0 : 1);
  }
  if (files_.available_bytes() > bytes) {
    database_->compact();
    Database::Batch last(*database_);
    last.put(keys::kNode, encode(node.with([](auto root) { root.setNeedsCompaction(false); })));
    last.commit(Durability::kSynced);
  }
}

void Catalog::delegate_removals(std::function<void()> delegate) {
  const std::lock_guard lock(removal_);
  removal_delegate_ = std::move(delegate);
}

void Catalog::listen(Listeners listeners) {
  const std::lock_guard lock(writer_);
  listeners_ = std::move(listeners);
}

Garbage Catalog::commit(Durability durability, const std::function<void(Transaction&)>& changes) {
  std::unique_lock lock(writer_);
  Database::Batch batch(*database_);
  Transaction transaction(batch, vault_);
  changes(transaction);
  Garbage garbage = collect_garbage(transaction);
  const bool synced = in_doubt_ || !garbage.files.empty() || transaction.notes.has_events;
  in_doubt_ = true;
  batch.commit(synced ? Durability::kSynced : durability);
  in_doubt_ = false;

  if (transaction.notes.has_events && listeners_.on_events) {
    listeners_.on_events();
  }
  if (transaction.notes.has_merge_hints && listeners_.on_merge_hints) {
    listeners_.on_merge_hints();
  }
  if (!transaction.notes.deleted_tokens.empty() && listeners_.on_deleted_tokens) {
    listeners_.on_deleted_tokens(transaction.notes.deleted_tokens);
  }
  if (transaction.notes.has_notices && listeners_.on_notices) {
    listeners_.on_notices();
  }
  if (!transaction.notes.changed.empty() && listeners_.on_changes) {
    listeners_.on_changes(transaction.notes.changed);
  }
  lock.unlock();
  {
    const std::lock_guard removal(removal_);
    doomed_.insert(doomed_.end(), garbage.files.begin(), garbage.files.end());
  }
  remove_doomed_files();
  return garbage;
}

Garbage Catalog::release_pin(std::string_view target) {
  try {
    return commit(Durability::kDeferred, [&](Transaction& transaction) { transaction.unpin(target); });
  } catch (const kj::Exception&) {
    return {};
  }
}

void Catalog::discard(const FileId& file) {
  {
    const std::lock_guard lock(removal_);
    doomed_.push_back(file);
  }
  remove_doomed_files();
}

void Catalog::remove_doomed_files() {
  if (const std::lock_guard lock(removal_); doomed_.empty() || views_ > 0) {
    return;
  }
  // Freeing a large file takes long. That happens when its last descriptor is closed, after the locks are
  // gone.
  std::vector<File> removed;
  const std::lock_guard lock(writer_);
  std::vector<FileId> doomed;
  // A view that begins from here on names no file without a reference, and none gets one under this lock.
  if (const std::lock_guard removal(removal_); !in_doubt_ && views_ == 0) {
    doomed = std::exchange(doomed_, {});
  }
  for (const FileId& file : doomed) {
    try {
      if (reference_count(file.str()) == 0) {
        removed.push_back(files_.remove(file));
      }
    } catch (const kj::Exception&) {
      // The commit stands. The next node's start removes the file.
    }
  }
}

void Catalog::remove_unreferenced_files() {
  files_.remove_partial_files();
  for (const FileId& file : files_.list()) {
    if (reference_count(file.str()) == 0) {
      discard(file);
    }
  }
}

void Pins::add(Targets targets) {
  std::erase(targets, "");
  if (targets.empty()) {
    return;
  }
  catalog_.commit(Durability::kDeferred, [&](Transaction& transaction) {
    for (const std::string& target : targets) {
      transaction.pin(target);
    }
  });
  targets_.insert(targets_.end(), targets.begin(), targets.end());
}

Pins::~Pins() {
  if (targets_.empty()) {
    return;
  }
  try {
    catalog_.commit(Durability::kDeferred, [&](Transaction& transaction) {
      for (const std::string& target : targets_) {
        transaction.unpin(target);
      }
    });
  } catch (const kj::Exception&) {
    // The next node drops them.
  }
}

std::unique_ptr<KeyValues> Catalog::View::begin(Catalog& catalog) {
  const std::lock_guard lock(catalog.removal_);
  auto instant = catalog.database_->instant();
  ++catalog.views_;
  return instant;
}

Catalog::View::~View() {
  {
    const std::lock_guard lock(catalog_.removal_);
    if (--catalog_.views_ > 0 || catalog_.doomed_.empty()) {
      return;
    }
    if (catalog_.removal_delegate_) {
      catalog_.removal_delegate_();
      return;
    }
  }
  catalog_.remove_doomed_files();
}

}  // namespace ramet::storage
