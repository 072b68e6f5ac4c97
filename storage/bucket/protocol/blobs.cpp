#include "ramet/storage/bucket/protocol/blobs.h"

#include <algorithm>

#include "ramet/schema/id.h"

namespace ramet::storage {

uint64_t count_parts(records::Blob::Reader blob) {
  return std::max<uint64_t>(1, (blob.getSizeBytes() + kPartBytes - 1) / kPartBytes);
}

uint64_t size_of_part(records::Blob::Reader blob, uint64_t index) {
  return std::min(kPartBytes, blob.getSizeBytes() - index * kPartBytes);
}

std::string get_part(Bucket& bucket, records::Blob::Reader blob, uint64_t index) {
  const std::string name = names::part(view(blob.getId()), index);
  std::string content = bucket.get(name);
  if (content.size() != size_of_part(blob, index)) {
    fail(ErrorCode::CORRUPT, "the bucket's object ", name, " has the wrong size");
  }
  return content;
}

bool has_all_parts(Bucket& bucket, records::Blob::Reader blob) {
  return bucket.names(names::parts(view(blob.getId()))).size() == count_parts(blob);
}

std::string new_mark(const Writer& writer, std::string_view blob) {
  return concat(names::marks(blob), writer.era, ".", writer.name, ".", random_hex(4));
}

// A warning stays until the parts are gone, so they must be looked at after it.
bool is_kept(Bucket& bucket, records::Blob::Reader blob) {
  return bucket.names(names::warnings(view(blob.getId()))).empty() && has_all_parts(bucket, blob);
}

void let_go(Bucket& bucket, std::string_view blob, const std::vector<std::string>& marks) {
  for (const std::string& mark : marks) {
    bucket.remove(mark);
  }
  if (!bucket.names(names::marks(blob)).empty()) {
    return;
  }
  const std::string warning = names::warnings(blob) + random_hex(8);
  bucket.put_empty(warning);
  std::vector<std::string> objects = bucket.names(names::blob(blob));
  // An earlier attempt's warning stays in this case, since its removals may still be on their way.
  if (std::ranges::any_of(objects, [&](const auto& name) { return name.starts_with(names::marks(blob)); })) {
    bucket.remove(warning);
    return;
  }
  const auto warnings = std::ranges::partition(
      objects, [&](const auto& name) { return !name.starts_with(names::warnings(blob)); });
  bucket.for_each(objects.size() - warnings.size(), [&](size_t index) { bucket.remove(objects[index]); });
  for (const std::string& name : warnings) {
    bucket.remove(name);
  }
}

void list_blobs(Bucket& bucket, const std::function<void(const ListedBlob&)>& visit) {
  ListedBlob blob;
  bucket.list(names::kData, [&](const std::string& name) {
    std::string_view rest = std::string_view(name).substr(std::string_view(names::kData).size());
    const std::string_view id = take_field(rest, '/');
    if (!is_id(kBlobPrefix, id)) {
      return;
    }
    if (id != blob.id) {
      if (!blob.id.empty()) {
        visit(blob);
      }
      blob = {std::string(id)};
    }
    if (name.starts_with(names::parts(id))) {
      ++blob.parts;
    } else if (name.starts_with(names::marks(id))) {
      take_field(rest, '.');
      const std::string era(take_field(rest, '.'));
      blob.marks.emplace_back(Writer{era, std::string(take_field(rest, '.'))}, name);
    }
  });
  if (!blob.id.empty()) {
    visit(blob);
  }
}

}  // namespace ramet::storage
