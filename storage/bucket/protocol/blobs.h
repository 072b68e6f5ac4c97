// Blobs in a bucket: their parts, and how nodes that share one agree when it may go. That takes neither a
// lock nor a conditional write, which not every store has:
//
//   - A node that needs a blob writes a mark beside it, and then looks for a warning.
//   - A node that would remove a blob writes a warning beside it, and then looks for a mark.
//
// So at least one of the two sees the other, and gives way. Nothing here knows the catalog, so that tests can
// run it under any schedule.
#pragma once

#include <set>

#include "ramet/schema/records.capnp.h"
#include "ramet/storage/bucket/objects/bucket.h"
#include "ramet/storage/bucket/protocol/names.h"

namespace ramet::storage {

// A part is an object of its own, so no upload needs S3's multipart calls, and a retry costs little.
constexpr uint64_t kPartBytes = uint64_t{4} << 20;

uint64_t count_parts(records::Blob::Reader blob);
uint64_t size_of_part(records::Blob::Reader blob, uint64_t index);

// Throws `corrupt` for one that is missing or damaged.
std::string get_part(Bucket& bucket, records::Blob::Reader blob, uint64_t index);

bool has_all_parts(Bucket& bucket, records::Blob::Reader blob);

std::string new_mark(const Writer& writer, std::string_view blob);

// For a mark that was just written: whether it has come in time to keep the blob. A node need not ask about
// its own new blob, or about one that a fenced writer still holds.
bool is_kept(Bucket& bucket, records::Blob::Reader blob);

// Removes these marks, and the blob too if it has no others. It may be repeated.
void let_go(Bucket& bucket, std::string_view blob, const std::vector<std::string>& marks);

// What a list of the bucket shows of one blob.
struct ListedBlob {
  std::string id;
  uint64_t parts = 0;
  std::vector<std::pair<Writer, std::string>> marks{};
};

void list_blobs(Bucket& bucket, const std::function<void(const ListedBlob&)>& visit);

}  // namespace ramet::storage
