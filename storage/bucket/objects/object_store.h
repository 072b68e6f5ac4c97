// Named objects in an S3 bucket or in a directory. A call blocks, and any number of threads may make them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "ramet/schema/message.h"
#include "ramet/storage/bucket/settings.h"

namespace ramet::storage {

// The first object of every bucket, and the last.
constexpr const char* kMarkerName = "ramet-bucket";

constexpr size_t kMaxObjectBytes = size_t{128} << 20;

// What has returned is seen by every later call, from any node. A change that has failed may yet take effect.
// A failure is `unavailable` if it may pass, `noCapacity` if the store is full, and else `remoteFailed`.
class ObjectStore {
 public:
  using Visitor = std::function<void(const std::string& name)>;

  virtual ~ObjectStore() = default;

  virtual void put(const std::string& name, Bytes content) = 0;
  virtual std::optional<std::string> get(const std::string& name) = 0;
  virtual void remove(const std::string& name) = 0;  // It need not be there.

  // The objects of one folder come one after another.
  virtual void list(const std::string& prefix, const Visitor& visit) = 0;
};

struct Patience {
  unsigned attempts = 1;                // Of each request.
  std::chrono::milliseconds silence{};  // After so long without a byte, an attempt has failed.
  std::stop_token stop{};
};

// Returns it without a final slash. Throws `invalidArgument` unless it is a bucket's.
std::string checked_bucket_url(std::string url);

// Empty unless it is a file:// URL.
std::filesystem::path directory_in_url(const std::string& url);

std::shared_ptr<ObjectStore> open_directory_store(std::filesystem::path directory);
std::shared_ptr<ObjectStore> open_s3_store(const BucketSettings& settings, const Patience& patience);
std::shared_ptr<ObjectStore> open_store(const BucketSettings& settings, const Patience& patience);

}  // namespace ramet::storage
