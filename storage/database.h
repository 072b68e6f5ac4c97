#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "ramet/storage/file.h"

namespace rocksdb {
class DB;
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

  // Changes that take effect together. Its reads see them. It must not change during a scan.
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
    rocksdb::DB& db_;
    std::unique_ptr<rocksdb::WriteBatchWithIndex> changes_;
  };

 private:
  std::unique_ptr<rocksdb::DB> db_;
};

}  // namespace ramet::storage
