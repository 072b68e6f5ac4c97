#include "ramet/api/e2b/uploads.h"

#include <kj/debug.h>

#include "ramet/api/access/digest.h"
#include "ramet/schema/id.h"

namespace ramet::e2b {
namespace {

class FileReader final : public kj::AsyncInputStream {
 public:
  explicit FileReader(std::shared_ptr<const File> file) : file_(std::move(file)) {}

  kj::Promise<size_t> tryRead(void* buffer, size_t /*min_bytes*/, size_t max_bytes) override {
    const size_t count = std::min(max_bytes, file_->size() - offset_);
    file_->read_at(std::exchange(offset_, offset_ + count), {static_cast<uint8_t*>(buffer), count});
    return count;
  }

 private:
  std::shared_ptr<const File> file_;
  uint64_t offset_ = 0;
};

}  // namespace

std::string Uploads::expect(const std::string& tenant, const std::string& hash) {
  constexpr size_t kMaxHashBytes = 128;
  constexpr size_t kSecretBytes = 16;
  std::shared_ptr<OfTenant>& uploads = tenants_[tenant];
  uploads = uploads ? uploads : std::make_shared<OfTenant>();
  if (hash.size() > kMaxHashBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "the hash of a template's files may have ", kMaxHashBytes, " bytes");
  }
  if (uploads->by_hash.size() >= kMaxFilesOfTenant && !uploads->by_hash.contains(hash)) {
    fail(ErrorCode::QUOTA_EXCEEDED, "a tenant may have ", kMaxFilesOfTenant,
         " uploads waiting for its builds");
  }
  Upload& upload = uploads->by_hash[hash];
  upload.secret = upload.secret.empty() ? concat(tenant, ".", random_hex(kSecretBytes)) : upload.secret;
  upload.last_use = timer_.now();
  return upload.secret;
}

void Uploads::require_room(const OfTenant& uploads) const {
  uint64_t bytes = uploads.arriving_bytes;
  for (const auto& [hash, upload] : uploads.by_hash) {
    bytes += upload.file ? upload.file->size() : 0;
  }
  if (bytes > kMaxBytesOfTenant) {
    fail(ErrorCode::QUOTA_EXCEEDED, "a tenant may have ", format_bytes(kMaxBytesOfTenant),
         " of uploads waiting for its builds");
  }
  if (fs::space(directory_).available < kMinFreeBytes) {
    fail(ErrorCode::NO_CAPACITY, "the node takes no upload while its disk has less than ",
         format_bytes(kMinFreeBytes), " free");
  }
}

Async<void> Uploads::receive(std::string secret, Exchange& exchange) {
  const auto tenant = tenants_.find(secret.substr(0, secret.find('.')));
  const std::shared_ptr<OfTenant> uploads =
      tenant != tenants_.end() ? tenant->second : std::make_shared<OfTenant>();
  const auto expected = std::ranges::find_if(
      uploads->by_hash, [&](const auto& entry) { return is_same_secret(entry.second.secret, secret); });
  if (expected == uploads->by_hash.end()) {
    fail(ErrorCode::PERMISSION_DENIED, "this node expects no upload at this URL");
  }
  const std::string hash = expected->first;
  const auto file = std::make_shared<const File>(File::open(directory_, O_TMPFILE | O_RDWR));
  std::vector<uint8_t> piece(kMiB);
  uint64_t size = 0;
  KJ_DEFER(uploads->arriving_bytes -= size);
  for (size_t count = piece.size(); count == piece.size();) {
    count = co_await exchange.body().tryRead(piece.data(), piece.size(), piece.size());
    uploads->arriving_bytes += count;
    size += count;
    require_room(*uploads);
    file->write_at(size - count, Bytes(piece).first(count));
  }
  Upload& upload = uploads->by_hash[hash];
  upload.file = file;
  upload.last_use = timer_.now();
}

std::shared_ptr<const File> Uploads::find(const std::string& tenant, const std::string& hash) {
  const auto uploads = tenants_.find(tenant);
  if (uploads == tenants_.end() || !uploads->second->by_hash.contains(hash)) {
    return nullptr;
  }
  return uploads->second->by_hash.at(hash).file;
}

void Uploads::drop_old() {
  for (const auto& [tenant, uploads] : tenants_) {
    std::erase_if(uploads->by_hash,
                  [this](const auto& entry) { return timer_.now() - entry.second.last_use > kKeptTime; });
  }
  std::erase_if(tenants_, [](const auto& entry) {
    return entry.second->by_hash.empty() && entry.second.use_count() == 1;
  });
}

kj::Own<kj::AsyncInputStream> read_from_start(std::shared_ptr<const File> file) {
  return kj::heap<FileReader>(std::move(file));
}

}  // namespace ramet::e2b
