// A node's records, and the files that they refer to. Any thread may use it.
#pragma once

#include <mutex>

#include "ramet/storage/catalog/changes/transaction.h"
#include "ramet/storage/catalog/file_store.h"

namespace ramet::storage {

class Catalog : public CatalogReader {
 public:
  // The catalog at one instant. No file is removed while a view exists, so all that it names can be opened.
  class View;

  // Each is called after a commit, on its thread, and must neither throw nor commit.
  struct Listeners {
    std::function<void()> on_events;
    std::function<void()> on_merge_hints;
    std::function<void(const std::vector<TokenId>&)> on_deleted_tokens;
    std::function<void()> on_notices;
    std::function<void(const std::set<std::string>& subjects)> on_changes;
  };

  explicit Catalog(const fs::path& home);

  [[nodiscard]] const std::string& node_id() const { return node_id_; }
  [[nodiscard]] const fs::path& home() const { return home_; }
  [[nodiscard]] const FileStore& files() const { return files_; }
  [[nodiscard]] const Vault& vault() const { return vault_; }
  [[nodiscard]] uint64_t cache_bytes() const { return database_->cache_bytes(); }
  [[nodiscard]] bool is_broken() const { return database_->is_broken(); }

  void listen(Listeners listeners);

  // The end of a view may let files be removed, which waits for the disk. From now on, `delegate` is called
  // instead, and has remove_doomed_files() called on a thread that may wait. Null undoes this.
  void delegate_removals(std::function<void()> delegate);
  void remove_doomed_files();

  // Applies all the changes, or none if they throw. A commit that frees files or has events is always synced.
  // Deferred ones survive the node's crash, and reach the disk with the next synced one.
  Garbage commit(Durability durability, const std::function<void(Transaction&)>& changes);

  // For cleaning up: if this fails, the next node drops the pin.
  Garbage release_pin(std::string_view target);

  // Removes the file of an operation that has failed, unless a record refers to it.
  void discard(const FileId& file);

  // Removes the files that an interrupted operation left. No other operation may be under way.
  void remove_unreferenced_files();

 private:
  Catalog(const fs::path& home, std::unique_ptr<Database> database);

  // Brings a new catalog, or an earlier release's, to what this release expects.
  void migrate(const Message<records::Node>& node);

  void forget_clear_passwords();

  std::unique_ptr<Database> database_;
  fs::path home_;
  FileStore files_;
  Vault vault_;
  std::string node_id_;

  std::mutex writer_;
  Listeners listeners_;
  bool in_doubt_ = false;  // A write has failed, and may yet be found by the next node, with its files.

  std::mutex removal_;  // Taken after writer_, and never held while the disk is waited for.
  std::function<void()> removal_delegate_;
  std::vector<FileId> doomed_;
  size_t views_ = 0;
};

class Catalog::View : public CatalogReader {
 public:
  explicit View(Catalog& catalog) : View(catalog, begin(catalog)) {}
  View(const View&) = delete;
  ~View();

  [[nodiscard]] const FileStore& files() const { return catalog_.files(); }

 private:
  static std::unique_ptr<KeyValues> begin(Catalog& catalog);
  View(Catalog& catalog, std::unique_ptr<KeyValues> instant)
      : CatalogReader(*instant), catalog_(catalog), instant_(std::move(instant)) {}

  Catalog& catalog_;
  std::unique_ptr<KeyValues> instant_;
};

// Keeps snapshots, layers, files and blobs for as long as it exists.
class Pins {
 public:
  explicit Pins(Catalog& catalog) : catalog_(catalog) {}
  Pins(const Pins&) = delete;
  ~Pins();

  // All or none. Empty ids are passed over, and a snapshot or a layer that is gone is `unavailable`.
  void add(Targets targets);

 private:
  Catalog& catalog_;
  Targets targets_;
};

// A new file for an operation's output. It is discarded with this object, unless a record refers to it by
// then.
class NewFile {
 public:
  explicit NewFile(Catalog& catalog) : catalog_(catalog), id_(FileId::generate()) {}
  NewFile(const NewFile&) = delete;
  ~NewFile() { catalog_.discard(id_); }

  [[nodiscard]] const FileId& id() const { return id_; }
  [[nodiscard]] File create() const { return catalog_.files().create(id_); }

 private:
  Catalog& catalog_;
  FileId id_;
};

}  // namespace ramet::storage
