#include "ramet/storage/database.h"

#include <rocksdb/db.h>
#include <rocksdb/utilities/write_batch_with_index.h>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::storage {
namespace {

void require_ok(const rocksdb::Status& status, std::string_view action) {
  if (status.ok()) {
    return;
  }
  ErrorCode code = ErrorCode::INTERNAL;
  if (status.IsCorruption()) {
    code = ErrorCode::CORRUPT;
  } else if (status.IsNoSpace()) {
    code = ErrorCode::NO_CAPACITY;
  }
  fail(code, "cannot ", action, " the catalog: ", status.ToString());
}

std::optional<std::string> found(const rocksdb::Status& status, std::string& value) {
  if (status.IsNotFound()) {
    return std::nullopt;
  }
  require_ok(status, "read");
  return std::move(value);
}

void scan_with(rocksdb::Iterator* new_iterator, std::string_view prefix, std::string_view after,
               const KeyValues::Visitor& visitor) {
  const std::unique_ptr<rocksdb::Iterator> iterator(new_iterator);
  // The least key above `prefix + after`.
  iterator->Seek(concat(prefix, after, '\0'));
  while (iterator->Valid() && iterator->key().starts_with(prefix) &&
         visitor(iterator->key().ToStringView(), iterator->value().ToStringView())) {
    iterator->Next();
  }
  require_ok(iterator->status(), "read");
}

}  // namespace

Database::Database(const fs::path& directory) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.write_buffer_size = 8 * kMiB;
  options.max_open_files = 128;
  options.keep_log_file_num = 2;
  options.max_log_file_size = kMiB;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  rocksdb::DB* db = nullptr;
  require_ok(rocksdb::DB::Open(options, directory, &db), "open");
  db_.reset(db);
}

Database::~Database() = default;

std::optional<std::string> Database::get(std::string_view key) const {
  std::string value;
  return found(db_->Get({}, key, &value), value);
}

void Database::scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const {
  scan_with(db_->NewIterator({}), prefix, after, visitor);
}

Database::Batch::Batch(Database& database)
    : db_(*database.db_),
      changes_(std::make_unique<rocksdb::WriteBatchWithIndex>(rocksdb::BytewiseComparator(), 0,
                                                              /*overwrite_key=*/true)) {}

Database::Batch::~Batch() = default;

std::optional<std::string> Database::Batch::get(std::string_view key) const {
  std::string value;
  return found(changes_->GetFromBatchAndDB(&db_, {}, key, &value), value);
}

void Database::Batch::scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const {
  scan_with(changes_->NewIteratorWithBase(db_.NewIterator({})), prefix, after, visitor);
}

void Database::Batch::put(std::string_view key, std::string_view value) {
  require_ok(changes_->Put(key, value), "change");
}

void Database::Batch::erase(std::string_view key) {
  require_ok(changes_->Delete(key), "change");
}

void Database::Batch::commit(Durability durability) {
  rocksdb::WriteOptions options;
  options.sync = durability == Durability::kSynced;
  require_ok(db_.Write(options, changes_->GetWriteBatch()), "write");
}

}  // namespace ramet::storage
