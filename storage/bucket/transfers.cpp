#include "ramet/storage/bucket/transfers.h"

#include <unistd.h>

#include "ramet/storage/bucket/protocol/blobs.h"
#include "ramet/storage/layers/layer.h"

namespace ramet::storage {
namespace {

void write_sparse(const File& file, uint64_t offset, Bytes bytes) {
  const Bytes pages = bytes.first(bytes.size() / kPageBytes * kPageBytes);
  for_each_run_of_pages(pages, [&](uint32_t start, uint32_t count, bool zero) {
    if (!zero) {
      file.write_at(offset + start * kPageBytes, pages.subspan(start * kPageBytes, count * kPageBytes));
    }
  });
  file.write_at(offset + pages.size(), bytes.subspan(pages.size()));
}

}  // namespace

void Uploader::begin(const std::vector<Upload>& uploads) {
  std::map<std::string, Progress> wanted;
  std::vector<Claim> claims;
  const auto pins = std::make_shared<Pins>(catalog_);
  for (const Upload& upload : uploads) {
    if (auto known = unfinished_.extract(upload.key)) {
      wanted.insert(std::move(known));
    } else if (!wanted.contains(upload.key)) {
      const auto blob = Blob::build([&](auto root) {
        root.setId(generate_id(kBlobPrefix));
        root.setSizeBytes(upload.size_bytes);
      });
      wanted.emplace(upload.key, Progress{blob, std::vector<uint8_t>(count_parts(*blob)), pins});
    }
    claims.push_back({wanted.at(upload.key).blob, upload.copy_of});
  }
  unfinished_ = std::move(wanted);
  take_holds(catalog_, bucket_, claims, Certainty::kSafe, *pins);
}

std::map<std::string, std::variant<Blob, Failure>> Uploader::send(const std::vector<Upload>& uploads,
                                                                  Pins& pins) {
  begin(uploads);
  std::map<std::string, std::variant<Blob, Failure>> results;
  std::vector<std::pair<const Upload*, uint64_t>> parts;
  Targets blobs;
  for (const Upload& upload : uploads) {
    const Progress& progress = unfinished_.at(upload.key);
    if (results.emplace(upload.key, progress.blob).second) {
      blobs.emplace_back(progress.blob->getId());
      for (uint64_t index = 0; index < progress.has_part.size(); ++index) {
        if (progress.has_part[index] == 0) {
          parts.emplace_back(&upload, index);
        }
      }
    }
  }

  std::mutex mutex;
  const auto send_part = [&](size_t job) {
    const auto [upload, index] = parts[job];
    Progress& progress = unfinished_.at(upload->key);
    const size_t size = size_of_part(*progress.blob, index);
    const auto buffer = std::make_unique_for_overwrite<uint8_t[]>(size);  // NOLINT(modernize-avoid-c-arrays)
    try {
      upload->read(index * kPartBytes, {buffer.get(), size});
    } catch (...) {
      const std::lock_guard lock(mutex);
      results.at(upload->key) = current_failure();
      return;
    }
    bucket_.put(names::part(view(progress.blob->getId()), index), {buffer.get(), size});
    progress.has_part[index] = 1;
  };
  bucket_.for_each(parts.size(), send_part, Bucket::Urgency::kBackground);
  pins.add(blobs);
  give_up();
  return results;
}

void download(Bucket& bucket, const std::vector<Download>& downloads,
              const std::function<void(uint64_t)>& on_part) {
  std::vector<std::pair<const Download*, uint64_t>> parts;
  for (const Download& each : downloads) {
    check(::ftruncate(each.file->get(), static_cast<off_t>(each.blob->getSizeBytes())),
          "size a fetched file");
    for (uint64_t index = 0; index < count_parts(*each.blob); ++index) {
      parts.emplace_back(&each, index);
    }
  }
  bucket.for_each(parts.size(), [&](size_t job) {
    const auto [each, index] = parts[job];
    const std::string content = get_part(bucket, *each->blob, index);
    write_sparse(*each->file, index * kPartBytes, bytes_of(std::string_view(content)));
    if (each->will_be_synced) {
      ::sync_file_range(each->file->get(), static_cast<off_t>(index * kPartBytes), std::ssize(content),
                        SYNC_FILE_RANGE_WRITE);
    }
    if (on_part) {
      on_part(content.size());
    }
  });
}

}  // namespace ramet::storage
