#include "ramet/storage/catalog/database.h"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/write_batch_with_index.h>
#include <unistd.h>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::storage {
namespace {

constexpr uint64_t kBufferBytes = 4 * kMiB;  // There are two.
constexpr uint64_t kBlockCacheBytes = 8 * kMiB;
constexpr uint64_t kReserveBytes = 8 * kBufferBytes;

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

void scan_with(rocksdb::DB& db, rocksdb::ReadOptions options, std::string_view prefix, std::string_view after,
               const KeyValues::Visitor& visitor, rocksdb::WriteBatchWithIndex* changes = nullptr) {
  // Without a bound, a scan would step over all the deleted keys that follow its own.
  const std::string end = concat(prefix, '\xff');
  const rocksdb::Slice bound(end);
  options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> iterator(
      changes == nullptr ? db.NewIterator(options) : changes->NewIteratorWithBase(db.NewIterator(options)));
  // The least key above `prefix + after`.
  iterator->Seek(concat(prefix, after, '\0'));
  while (iterator->Valid() && iterator->key().starts_with(prefix) &&
         visitor(iterator->key().ToStringView(), iterator->value().ToStringView())) {
    iterator->Next();
  }
  require_ok(iterator->status(), "read");
}

class Instant final : public KeyValues {
 public:
  explicit Instant(rocksdb::DB& db) : db_(db) { options_.snapshot = db.GetSnapshot(); }
  ~Instant() override { db_.ReleaseSnapshot(options_.snapshot); }

  [[nodiscard]] std::optional<std::string> get(std::string_view key) const override {
    std::string value;
    return found(db_.Get(options_, key, &value), value);
  }

  void scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const override {
    scan_with(db_, options_, prefix, after, visitor);
  }

 private:
  rocksdb::DB& db_;
  rocksdb::ReadOptions options_;
};

// RocksDB's own log file aborts the process when it is written to again after the disk was full.
class NoLog final : public rocksdb::Logger {
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

// RocksDB would look for free space every few seconds, and refuse all writes until then. The next commit does
// it.
class ManualRecovery final : public rocksdb::EventListener {
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* automatic) override {
    *automatic = false;
  }
};

}  // namespace

Database::Database(const fs::path& directory) : reserve_(directory / "RESERVE") {
  rocksdb::BlockBasedTableOptions tables;
  tables.block_cache = rocksdb::NewLRUCache(kBlockCacheBytes, /*num_shard_bits=*/2);
  tables.cache_index_and_filter_blocks = true;

  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
  options.listeners.push_back(std::make_shared<ManualRecovery>());
  options.create_if_missing = true;
  options.write_buffer_size = 2 * kBufferBytes;  // flush_if_full() comes first.
  options.avoid_flush_during_shutdown = true;
  options.max_open_files = 128;
  options.info_log = std::make_shared<NoLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  rocksdb::DB* db = nullptr;
  // Opening writes too.
  fs::remove(reserve_);
  require_ok(rocksdb::DB::Open(options, directory, &db), "open");
  db_.reset(db);
  require_no_loss(directory / "LAST-SYNCED");
  prime_buffer();
  hold_reserve();
}

void Database::require_no_loss(const fs::path& mark) {
  last_synced_ = File::open(mark, O_RDWR | O_CREAT);
  uint64_t sequence = 0;
  if (last_synced_.size() == sizeof sequence) {
    last_synced_.read_at(0, writable_object_bytes(sequence));
  }
  if (sequence > db_->GetLatestSequenceNumber()) {
    fail(ErrorCode::CORRUPT,
         "the catalog's log is damaged, and its latest changes are lost; to go on without them and their "
         "layers, remove ",
         mark);
  }
}

void Database::hold_reserve() {
  if (std::error_code unknown;
      !has_reserve_ && fs::space(reserve_.parent_path(), unknown).available > 2 * kReserveBytes) {
    const File file(::open(reserve_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    has_reserve_ = ::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, kReserveBytes) == 0;
  }
}

rocksdb::Status Database::recover_from_full_disk() {
  has_reserve_ = false;
  ::unlink(reserve_.c_str());
  const rocksdb::Status status = db_->Resume();
  prime_buffer();
  return status;
}

// A failed write leaves the log unfit for another, and Resume() begins a new one only if the write buffer
// holds something. So it always does, and we decide when it is flushed.
void Database::prime_buffer() {
  rocksdb::WriteOptions unlogged;
  unlogged.disableWAL = true;
  // If this fails, so does the next write, before it reaches the log.
  std::ignore = db_->Delete(unlogged, "");
}

void Database::flush_if_full() {
  uint64_t bytes = 0;
  if (db_->GetIntProperty(rocksdb::DB::Properties::kCurSizeActiveMemTable, &bytes) && bytes >= kBufferBytes) {
    rocksdb::FlushOptions in_background;
    in_background.wait = false;
    std::ignore = db_->Flush(in_background);
    prime_buffer();
  }
}

void Database::compact() {
  require_ok(db_->CompactRange({}, nullptr, nullptr), "compact");
  prime_buffer();
}

std::unique_ptr<KeyValues> Database::instant() const {
  return std::make_unique<Instant>(*db_);
}

uint64_t Database::cache_bytes() const {
  using Properties = rocksdb::DB::Properties;
  uint64_t sum = 0;
  for (const std::string& property :
       {Properties::kSizeAllMemTables, Properties::kBlockCacheUsage, Properties::kEstimateTableReadersMem}) {
    uint64_t bytes = 0;
    db_->GetIntProperty(property, &bytes);
    sum += bytes;
  }
  return sum;
}

Database::~Database() = default;

std::optional<std::string> Database::get(std::string_view key) const {
  std::string value;
  return found(db_->Get({}, key, &value), value);
}

void Database::scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const {
  scan_with(*db_, {}, prefix, after, visitor);
}

Database::Batch::Batch(Database& database)
    : database_(database),
      db_(*database.db_),
      changes_(std::make_unique<rocksdb::WriteBatchWithIndex>(rocksdb::BytewiseComparator(), 0,
                                                              /*overwrite_key=*/true)) {}

Database::Batch::~Batch() = default;

std::optional<std::string> Database::Batch::get(std::string_view key) const {
  std::string value;
  return found(changes_->GetFromBatchAndDB(&db_, {}, key, &value), value);
}

void Database::Batch::scan(std::string_view prefix, std::string_view after, const Visitor& visitor) const {
  scan_with(db_, {}, prefix, after, visitor, changes_.get());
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
  rocksdb::Status status = db_.Write(options, changes_->GetWriteBatch());
  if (status.IsNoSpace()) {
    status = database_.recover_from_full_disk();
    status = status.ok() ? db_.Write(options, changes_->GetWriteBatch()) : status;
  }
  if (!status.ok() && !status.IsNoSpace()) {
    database_.broken_ = true;
    fail(ErrorCode::INTERNAL,
         "the catalog takes no more writes; check the disk, and restart the node: ", status.ToString());
  }
  require_ok(status, "write");
  if (options.sync && changes_->GetWriteBatch()->Count() > 0) {
    // An older number is no harm, so this need neither succeed nor be synced.
    const uint64_t sequence = db_.GetLatestSequenceNumber();
    std::ignore = ::pwrite(database_.last_synced_.get(), &sequence, sizeof sequence, 0);
  }
  database_.flush_if_full();
  database_.hold_reserve();
}

}  // namespace ramet::storage
