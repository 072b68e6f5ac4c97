// Moves the bytes of blobs, several parts at once and in memory of a fixed size.
#pragma once

#include <variant>

#include "ramet/storage/bucket/holds.h"

namespace ramet::storage {

struct Upload {
  std::string key;      // Stands for the content.
  std::string copy_of;  // As in Claim.
  uint64_t size_bytes = 0;
  std::function<void(uint64_t offset, MutableBytes target)> read;
};

// After a failure, it goes on with the parts that are left, if it is given the same content again.
class Uploader {
 public:
  Uploader(Catalog& catalog, Bucket& bucket) : catalog_(catalog), bucket_(bucket) {}

  // Yields a blob for each key, which is held and is added to `pins`. For content that can't be read, it
  // yields the failure instead. A failure of the bucket is thrown.
  std::map<std::string, std::variant<Blob, Failure>> send(const std::vector<Upload>& uploads, Pins& pins);

  // What was sent so far may then be collected.
  void give_up() { unfinished_.clear(); }

 private:
  struct Progress {
    Blob blob;
    std::vector<uint8_t> has_part;
    std::shared_ptr<Pins> pins;  // Of all that were begun together.
  };

  void begin(const std::vector<Upload>& uploads);

  Catalog& catalog_;
  Bucket& bucket_;
  std::map<std::string, Progress> unfinished_;
};

struct Download {
  Blob blob;
  const File* file;
  bool will_be_synced = true;  // Its pages then start on their way to the disk as they come.
};

// `on_part` gets the size of each part that has come. Pages of zeros become holes.
void download(Bucket& bucket, const std::vector<Download>& downloads,
              const std::function<void(uint64_t bytes)>& on_part = nullptr);

}  // namespace ramet::storage
