// The catalog's keys and values in RocksDB, whose types go no further.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "ramet/storage/layers/file.h"

namespace rocksdb {
class DB;
class Status;
class WriteBatchWithIndex;
}  // namespace rocksdb

namespace ramet::storage {

enum class Durability { kSynced, kDeferred };

// Keys and values, in order.
class KeyValues {
 public:
  // Returns whether to go on.
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  virtual ~KeyValues() = default;

  [[nodiscard]] virtual std::optional<std::string> get(std::string_view key) const = 0;

  // Visits the keys that have this prefix and come after `prefix + after`.
  virtual void scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const = 0;
};

// RocksDB, and the only code that knows it.
class Database final : public KeyValues {
 public:
  explicit Database(const fs::path& directory);
  ~Database() override;

  [[nodiscard]] std::optional<std::string> get(std::string_view key) const override;
  void scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const override;

  // The keys and values as they are now, whatever changes later.
  [[nodiscard]] std::unique_ptr<KeyValues> instant() const;

  // Rewrites its files, which then hold no value that was replaced.
  void compact();

  // After an error other than a full disk, it takes no more writes, and the last may show when it is opened
  // again.
  [[nodiscard]] bool is_broken() const { return broken_; }

  // The RAM that it holds, which is bounded.
  [[nodiscard]] uint64_t cache_bytes() const;

  // Changes that take effect together. Its reads see them. It must not change during a scan. Only one may
  // commit at a time.
  class Batch final : public KeyValues {
   public:
    explicit Batch(Database& database);
    ~Batch() override;

    [[nodiscard]] std::optional<std::string> get(std::string_view key) const override;
    void scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const override;

    void put(std::string_view key, std::string_view value);
    void erase(std::string_view key);
    void commit(Durability durability);

   private:
    Database& database_;
    rocksdb::DB& db_;
    std::unique_ptr<rocksdb::WriteBatchWithIndex> changes_;
  };

 private:
  void hold_reserve();
  rocksdb::Status recover_from_full_disk();
  void prime_buffer();
  void flush_if_full();
  void require_no_loss(const fs::path& mark);

  // A file that takes up space until the disk is full, so that the deletion of a VM can be recorded even
  // then.
  fs::path reserve_;
  bool has_reserve_ = false;

  // Has the sequence number of a write that was synced. RocksDB takes damage in its log for the log's end.
  File last_synced_;

  std::atomic<bool> broken_ = false;
  std::unique_ptr<rocksdb::DB> db_;
};

}  // namespace ramet::storage
