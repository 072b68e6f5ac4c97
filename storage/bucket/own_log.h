// Writes a node's log. The catalog has each entry before the bucket does, and notes the segment that is on
// its way. So after a crash or a failure, that segment is sent again. One thread at a time may use it.
#pragma once

#include "ramet/storage/bucket/holds.h"

namespace ramet::storage {

// The key that signs the previews' tokens. Empty if there is none yet.
std::string stored_preview_key(const Catalog& catalog);

// When the VM had the state that the bucket is sure to have. 0 if there is none.
int64_t sent_state_unix_nanos(const CatalogReader& catalog, const VmId& vm);

class OwnLog {
 public:
  OwnLog(Catalog& catalog, Bucket& bucket) : catalog_(catalog), bucket_(bucket) {}

  // Sends the segment that is on its way, if any. Until then, no hold may be released.
  void flush();

  // Returns when they are in the bucket. All their blobs must be held.
  void write(const std::vector<Entry>& entries);

  // Writes all entries anew, so that the segments so far are needed no more.
  void rewrite();

  // Does that if the log has grown long, and removes the segments that are not needed. A log without entries
  // goes altogether.
  void tidy();

 private:
  void stage(std::span<const Entry> entries, std::optional<uint64_t> first_segment);

  Catalog& catalog_;
  Bucket& bucket_;
  std::string sent_preview_key_;
};

}  // namespace ramet::storage
