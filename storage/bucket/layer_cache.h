// Treats a node's disk as a cache of its bucket. A dropped layer keeps its record, and only loses its file.
// Any thread may use this.
#pragma once

#include <condition_variable>
#include <list>

#include "ramet/storage/bucket/holds.h"
#include "ramet/storage/catalog/merge.h"

namespace ramet::storage {

// The layers of these chains that only the bucket has.
std::vector<LayerRecord> dropped_layers(const CatalogReader& catalog, const std::vector<std::string>& tops);

class LayerCache {
 public:
  explicit LayerCache(Catalog& catalog) : catalog_(catalog) {}

  // Drops up to about so many bytes of the layers that have been unused longest, and returns how many. It
  // spares what is pinned, and what templates and VMs with a VMM use. `running` gives those VMs, and may give
  // more. The bucket is asked whether it still has each layer.
  uint64_t drop(Bucket& bucket, uint64_t bytes, const std::function<std::vector<VmId>()>& running);

  // Brings back what these chains lack. They must be pinned.
  void fetch(Bucket& bucket, const std::vector<std::string>& tops, const SpaceClaimer& claim_space);

  // What is yet to come for these chains.
  [[nodiscard]] uint64_t missing_bytes(const CatalogReader& now, const std::vector<std::string>& tops) const;

 private:
  struct Fetch {
    std::set<std::string> layers;
    std::atomic<uint64_t> fetched_bytes = 0;
  };

  [[nodiscard]] bool is_being_fetched(const LayerRecord& layer) const;  // It needs the lock.
  void fetch_files(Bucket& bucket, const std::vector<LayerRecord>& layers, Fetch& fetch);

  Catalog& catalog_;
  mutable std::mutex mutex_;
  std::condition_variable fetched_;
  std::list<Fetch> fetches_;
};

}  // namespace ramet::storage
