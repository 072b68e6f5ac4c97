#include "ramet/storage/file_store.h"

#include <array>

#include "ramet/schema/error.h"
#include "ramet/storage/disk.h"

namespace ramet::storage {
namespace {

FileId id_of_content(Bytes content) {
  return FileId(concat(FileKind::kPrefix, "-", std::hex, checksum(content)));
}

}  // namespace

FileStore::FileStore(fs::path directory) : directory_(std::move(directory)) {
  fs::create_directories(directory_);
  for (const auto& entry : fs::directory_iterator(directory_)) {
    if (entry.path().extension() == ".partial") {
      fs::remove(entry.path());
    }
  }
}

File FileStore::create(const FileId& id) const {
  return File::open(path_of(id), O_RDWR | O_CREAT | O_EXCL);
}

File FileStore::open(const FileId& id) const {
  if (!fs::exists(path_of(id))) {
    fail(ErrorCode::CORRUPT, "the stored file ", path_of(id), " is missing");
  }
  return File::open(path_of(id));
}

void FileStore::remove(const FileId& id) const {
  fs::remove(path_of(id));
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
  File::open(directory_).sync();
}

FileId FileStore::import_file(const fs::path& source) const {
  const std::string content = read_file(source);
  FileId id = id_of_content(bytes_of(content));
  if (!fs::exists(path_of(id))) {
    replace_file(path_of(id), content);
  }
  return id;
}

FileId FileStore::import_ext4_image(const fs::path& source) const {
  // The superblock stands for the whole: it holds the filesystem's UUID and the time of its last write.
  const File image = File::open(source);
  std::array<uint8_t, kPageBytes> superblock{};
  image.read_at(0, superblock);
  FileId id = id_of_content(superblock);
  if (!fs::exists(path_of(id))) {
    const fs::path partial = path_of(id).string() + ".partial";
    Layer layer = Layer::create(id.str(), File::open(partial, O_RDWR | O_CREAT | O_TRUNC));
    import_disk_image(image, layer);
    fs::rename(partial, path_of(id));
    sync();
  }
  return id;
}

}  // namespace ramet::storage
