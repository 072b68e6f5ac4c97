#include "ramet/storage/bucket/protocol/sweep.h"

namespace ramet::storage {

// A new era's marker comes before its objects. So if the marker is still this node's after a list, the other
// eras in that list are earlier ones.

void sweep_logs(Bucket& bucket, const Marker& marker, const std::string& writer) {
  const std::set<std::string> retired = retired_writers(bucket);
  const std::set<Writer> writers = list_writers(bucket);
  require_active(fate_of(bucket, marker, writer));
  for (const Writer& each : writers) {
    if (each.era != view(marker->getEra()) || retired.contains(each.name)) {
      remove_segments_before(bucket, each, UINT64_MAX);
    }
  }
}

void sweep_blobs(Bucket& bucket, const Sweeper& sweeper) {
  const std::set<std::string> retired = retired_writers(bucket);
  std::vector<std::pair<std::string, std::vector<std::string>>> suspects;
  list_blobs(bucket, [&](const ListedBlob& blob) {
    std::vector<std::string> stale;
    for (const auto& [writer, mark] : blob.marks) {
      if (writer.era != view(sweeper.marker->getEra()) || retired.contains(writer.name) ||
          (writer.name == sweeper.writer && !sweeper.knows_own_mark(blob.id, mark))) {
        stale.push_back(mark);
      }
    }
    if (!stale.empty() || blob.marks.empty()) {
      suspects.emplace_back(blob.id, std::move(stale));
    }
    sweeper.on_blob(blob);
  });
  require_active(fate_of(bucket, sweeper.marker, sweeper.writer));
  bucket.for_each(suspects.size(),
                  [&](size_t index) { let_go(bucket, suspects[index].first, suspects[index].second); });
}

}  // namespace ramet::storage
