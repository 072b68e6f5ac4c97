// The archives that a template's COPY steps need. An SDK sends them before it says what the template is built
// on, so they wait in files that have no name, on the node's disk.
#pragma once

#include "ramet/api/e2b/exchange.h"
#include "ramet/storage/layers/file.h"

namespace ramet::e2b {

class Uploads {
 public:
  static constexpr size_t kMaxFilesOfTenant = 1024;
  static constexpr uint64_t kMaxBytesOfTenant = 4 * kGiB;
  static constexpr uint64_t kMinFreeBytes = 4 * kGiB;  // Of the disk.
  static constexpr auto kKeptTime = 30 * kj::MINUTES;

  Uploads(kj::Timer& timer, fs::path directory) : timer_(timer), directory_(std::move(directory)) {}

  // Returns the secret with which the archive may be sent.
  std::string expect(const std::string& tenant, const std::string& hash);
  Async<void> receive(std::string secret, Exchange& exchange);

  // Null unless it has come whole.
  std::shared_ptr<const File> find(const std::string& tenant, const std::string& hash);

  void drop_old();

 private:
  struct Upload {
    std::string secret;
    std::shared_ptr<const File> file;
    kj::TimePoint last_use = kj::origin<kj::TimePoint>();
  };

  struct OfTenant {
    std::map<std::string, Upload> by_hash;
    uint64_t arriving_bytes = 0;
  };

  void require_room(const OfTenant& uploads) const;

  kj::Timer& timer_;
  fs::path directory_;
  std::map<std::string, std::shared_ptr<OfTenant>> tenants_;
};

kj::Own<kj::AsyncInputStream> read_from_start(std::shared_ptr<const File> file);

}  // namespace ramet::e2b
