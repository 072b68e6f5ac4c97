#include "ramet/storage/bucket/parcels.h"

#include <unistd.h>

#include <regex>

#include "ramet/storage/bucket/protocol/blobs.h"
#include "ramet/storage/catalog/repository_files.h"
#include "ramet/storage/layers/layer.h"

namespace ramet::storage {
namespace {

using Sizes = std::map<std::string, uint64_t>;  // By path.

// A smaller parcel is sent again with the next, so that a repository has few.
constexpr uint64_t kSmallParcelBytes = 128 * kKiB;
constexpr int kMaxListings = 5;

// git makes all else again.
bool is_worth_keeping(const std::string& path) {
  static const std::regex form(
      R"(config|shallow|objects/[0-9a-f]{2}/[0-9a-f]{38,62}|objects/pack/pack-[0-9a-f]{40,64}\.(pack|idx))");
  return path.size() < 100 && std::regex_match(path, form);
}

// Nothing if a file or a folder has vanished meanwhile.
std::optional<Sizes> list_once(const fs::path& directory) {
  try {
    Sizes sizes;
    for (const auto& entry : fs::recursive_directory_iterator(directory)) {
      const std::string path = entry.path().lexically_relative(directory);
      if (is_worth_keeping(path) && !entry.is_symlink()) {
        sizes.emplace(path, entry.file_size());
      }
    }
    return sizes;
  } catch (const fs::filesystem_error&) {
    return std::nullopt;
  }
}

// While git repacks, one look could miss an object both in its old place and in its new one.
Sizes list_files(const fs::path& directory) {
  std::optional<Sizes> before;
  for (int listing = 0; listing < kMaxListings; ++listing) {
    std::optional<Sizes> now = list_once(directory);
    if (now && now == before) {
      return *now;
    }
    before = std::move(now);
  }
  fail(ErrorCode::CORRUPT, "the files in ", directory, " can't be read, or keep changing");
}

void copy_range(const File& source, uint64_t offset, uint64_t size, const fs::path& path) {
  fs::create_directories(path.parent_path());
  const File target = File::open(path, O_WRONLY | O_CREAT | O_TRUNC);
  std::vector<uint8_t> buffer(std::min(size, kMiB));
  for (uint64_t done = 0; done < size; done += buffer.size()) {
    buffer.resize(std::min(buffer.size(), size - done));
    source.read_at(offset + done, buffer);
    target.write_at(done, buffer);
  }
}

}  // namespace

std::vector<Parcel> plan_parcels(const Catalog& catalog, const RepositoryId& id,
                                 capnp::List<records::Entry::Parcel>::Reader earlier) {
  const Sizes all = list_files(RepositoryFiles(catalog.home()).path_of(id));
  Sizes unsent = all;
  std::vector<Parcel> parcels;
  for (const auto parcel : earlier) {
    const auto files = items_of(parcel.getFiles());
    const auto is_unchanged = [&](auto file) {
      const auto found = all.find(file.getPath());
      return found != all.end() && found->second == file.getSizeBytes();
    };
    if (is_held(catalog, parcel.getBlob()) && std::ranges::all_of(files, is_unchanged)) {
      parcels.emplace_back(parcel);
      std::ranges::for_each(files, [&](auto file) { unsent.erase(file.getPath()); });
    }
  }
  if (unsent.empty()) {
    return parcels;
  }
  if (!parcels.empty() && parcels.back()->getBlob().getSizeBytes() < kSmallParcelBytes) {
    for (const auto file : parcels.back()->getFiles()) {
      unsent.emplace(file.getPath(), file.getSizeBytes());
    }
    parcels.pop_back();
  }
  parcels.push_back(Parcel::build([&](auto root) {
    auto files = root.initFiles(unsent.size());
    unsigned index = 0;
    for (const auto& [path, size] : unsent) {
      files[index].setPath(path);
      files[index++].setSizeBytes(size);
    }
  }));
  return parcels;
}

Upload upload_of(const Catalog& catalog, const RepositoryId& id, const Parcel& parcel) {
  const fs::path directory = RepositoryFiles(catalog.home()).path_of(id);
  const auto paths = std::make_shared<std::map<uint64_t, fs::path>>();  // By the offset of their end.
  uint64_t size = 0;
  for (const auto file : parcel->getFiles()) {
    paths->emplace(size += file.getSizeBytes(), directory / view(file.getPath()));
  }
  const auto read = [paths](uint64_t offset, MutableBytes target) {
    for (auto file = paths->upper_bound(offset); !target.empty(); ++file) {
      const uint64_t start = file == paths->begin() ? 0 : std::prev(file)->first;
      const size_t count = std::min(target.size(), file->first - offset);
      File::open(file->second, O_RDONLY | O_NOFOLLOW).read_at(offset - start, target.first(count));
      target = target.subspan(count);
      offset += count;
    }
  };
  return {concat(id, "/", checksum(parcel.bytes())), "", size, read};
}

uint64_t restore_repository(Catalog& catalog, Bucket& bucket, records::Entry::Reader entry) {
  const auto info = entry.getRepository().getInfo();
  const RepositoryId id(info.getId());
  const RepositoryFiles repositories(catalog.home());
  const fs::path directory = repositories.path_of(id);
  repositories.begin_copy(id);
  for (const auto parcel : entry.getParcels()) {
    const NewFile scratch(catalog);
    const File content = scratch.create();
    download(bucket, {{Blob(parcel.getBlob()), &content}});
    uint64_t offset = 0;
    for (const auto file : parcel.getFiles()) {
      if (!is_worth_keeping(file.getPath())) {
        fail(ErrorCode::CORRUPT, "the bucket has '", printable(view(file.getPath())), "' as a file of ", id);
      }
      copy_range(content, offset, file.getSizeBytes(), directory / view(file.getPath()));
      offset += file.getSizeBytes();
    }
  }
  std::string refs;
  for (const auto ref : entry.getRefs()) {
    refs += concat(view(ref.getAfter()), " ", view(ref.getName()), "\n");
  }
  replace_file(directory / "packed-refs", refs);
  replace_file(directory / "HEAD", concat("ref: refs/heads/", view(info.getDefaultBranch()), "\n"));
  check(::syncfs(File::open(directory).get()), "sync ", directory);
  return repositories.sync(id);
}

}  // namespace ramet::storage
