#include "ramet/storage/catalog/file_store.h"

#include <kj/debug.h>
#include <kj/encoding.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <array>

#include "ramet/schema/error.h"
#include "ramet/storage/layers/disk.h"

namespace ramet::storage {
namespace {

constexpr const char* kPartial = ".partial";

}  // namespace

FileId FileStore::id_of_content(Bytes content) {
  constexpr size_t kIdBytes = 20;
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(content.data(), content.size(), digest.data());
  return FileId(concat(FileKind::kPrefix, "-", kj::encodeHex(data_of(Bytes(digest).first(kIdBytes))).cStr()));
}

FileStore::FileStore(fs::path directory) : directory_(std::move(directory)) {
  fs::create_directories(directory_);
}

File FileStore::create(const FileId& id) const {
  File file = File::open(path_of(id), O_RDWR | O_CREAT | O_EXCL);
  ++names_made_;
  return file;
}

File FileStore::open(const FileId& id, int flags) const {
  if (!fs::exists(path_of(id))) {
    fail(ErrorCode::CORRUPT, "the stored file ", path_of(id), " is missing");
  }
  return File::open(path_of(id), flags);
}

std::string FileStore::read_content(const FileId& id) const {
  std::string content = open(id).read_all();
  if (id_of_content(bytes_of(std::string_view(content))) != id) {
    fail(ErrorCode::CORRUPT, "the boot file ", id, " fails its checksum");
  }
  return content;
}

uint64_t FileStore::allocated_bytes(const FileId& id) const {
  const File file(::open(path_of(id).c_str(), O_PATH | O_CLOEXEC));
  return file ? file.allocated_bytes() : 0;
}

File FileStore::remove(const FileId& id) const {
  File file(::open(path_of(id).c_str(), O_PATH | O_CLOEXEC));
  if (::unlink(path_of(id).c_str()) < 0 && errno != ENOENT) {
    fail_with_errno(errno, concat("remove ", path_of(id)));
  }
  return file;
}

void FileStore::remove_partial_files() const {
  for (const auto& entry : fs::directory_iterator(directory_)) {
    if (entry.path().extension() == kPartial) {
      fs::remove(entry.path());
    }
  }
}

std::vector<FileId> FileStore::list() const {
  std::vector<FileId> ids;
  for (const auto& entry : fs::directory_iterator(directory_)) {
    const std::string name = entry.path().filename();
    if (is_id(FileKind::kPrefix, name)) {
      ids.emplace_back(name);
    }
  }
  return ids;
}

void FileStore::sync() const {
  const uint64_t needed = names_made_;
  const std::lock_guard lock(syncing_);
  if (names_synced_ < needed) {
    const uint64_t covered = names_made_;
    File::open(directory_).sync();
    names_synced_ = covered;
  }
}

FileId FileStore::import_content(std::string_view content) const {
  FileId id = id_of_content(bytes_of(content));
  write_unless_there(id, [&](File file) {
    file.write_at(0, bytes_of(content));
    file.sync();
  });
  return id;
}

FileId FileStore::import_ext4_image(const fs::path& source) const {
  // The superblock stands for the whole: it holds the filesystem's UUID and the time of its last write.
  const File image = File::open(source);
  std::array<uint8_t, kPageBytes> superblock{};
  image.read_at(0, superblock);
  // The "x" keeps it apart from every name that id_of_content() gives.
  FileId id(id_of_content(superblock).str() + "x");
  write_unless_there(id, [&](File file) {
    Layer layer = Layer::create(id.str(), std::move(file));
    import_disk_image(image, layer);
  });
  return id;
}

void FileStore::write_unless_there(const FileId& id, const std::function<void(File)>& write_and_sync) const {
  if (fs::exists(path_of(id))) {
    return;
  }
  const fs::path partial = path_of(FileId::generate()).concat(kPartial);
  KJ_ON_SCOPE_FAILURE(::unlink(partial.c_str()));
  write_and_sync(File::open(partial, O_RDWR | O_CREAT | O_EXCL));
  fs::rename(partial, path_of(id));
  ++names_made_;
  sync();
}

}  // namespace ramet::storage
