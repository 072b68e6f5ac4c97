// What a node's actors and its I/O thread share: its settings, its catalog and its accounts.
#pragma once

#include <spdlog/logger.h>

#include <atomic>
#include <stop_token>

#include "ramet/actors/core/actor_counts.h"
#include "ramet/actors/core/executor.h"
#include "ramet/actors/core/metrics.h"
#include "ramet/actors/host/disk_space.h"
#include "ramet/actors/host/system/confinement.h"
#include "ramet/actors/rules/admission.h"
#include "ramet/actors/rules/quota.h"
#include "ramet/storage/catalog/catalog.h"

namespace ramet {

namespace storage {
class BucketSync;
}  // namespace storage

// One of the node's images or of a tenant's, with its files in the store.
struct StoredGuest {
  std::string image;  // Its name, as a template has it.
  Message<records::Guest> boot;
  std::string root_layer;  // Empty if it has no disk.
  uint64_t root_bytes = 0;
  std::optional<FileId> root_file{};     // Of one of the node's.
  std::optional<SnapshotId> snapshot{};  // Of a tenant's.

  // Records the root layer of one of the node's, and keeps it and the boot files for as long as this node
  // runs.
  void pin(storage::Transaction& transaction, const storage::FileStore& files) const;

  // Changes whenever a booted guest would.
  [[nodiscard]] std::string edition(saved::CpuKind cpu) const;
};

// What a node's actors share. Any thread may use it.
struct Services {
  Services(NodeSettings node_settings, std::shared_ptr<spdlog::logger> logger);
  ~Services();

  // What one tenant or else the whole node stores, with the layers that running VMs write to.
  [[nodiscard]] uint64_t stored_bytes(std::string_view tenant = "") const;
  [[nodiscard]] uint64_t top_layer_bytes(records::Vm::Reader vm) const;

  // Without the VMs that have no record yet.
  [[nodiscard]] Holdings holdings(const std::string& tenant) const;

  // The most that one import or push of this tenant may store: the lesser of the two quotas.
  [[nodiscard]] uint64_t storage_limit(std::string_view tenant) const;

  // How much more this tenant may store before its VMs are held. UINT64_MAX if it has no quota.
  [[nodiscard]] uint64_t room_until_held(const std::string& tenant) const;

  // One of the node's images. An empty name stands for the default one.
  [[nodiscard]] const StoredGuest* find_own_guest(std::string_view image) const;

  // The tenant's image of this name, or else the node's. Throws `notFound`.
  [[nodiscard]] StoredGuest guest(std::string_view tenant, std::string_view image) const;

  // Whether a template's image is still there, and would boot as it did.
  [[nodiscard]] bool is_current(records::Template::Reader stored) const;

  // Throws `unavailable` while other nodes may have taken this one's things over from the bucket.
  void require_standing() const;

  // How much the node should drop of what its bucket has, to have so much room and to keep to its quota.
  [[nodiscard]] uint64_t bytes_to_drop(uint64_t room_bytes) const;

  // These two block. The second brings the dropped layers of pinned chains back from the bucket.
  void drop_layers(uint64_t room_bytes);
  void fetch_layers(const std::vector<std::string>& tops);
  [[nodiscard]] bool has_dropped_layers(const std::vector<std::string>& tops);

  // By default, under the quota of their tenant.
  void admit(const std::vector<VmId>& vms, const Share& each, std::optional<api::Quota::Reader> quota = {});

  const NodeSettings settings;
  const std::shared_ptr<spdlog::logger> log;
  storage::Catalog catalog;
  const std::vector<StoredGuest> guests;  // The default one comes first.
  DiskSpace disk;
  Admission admission;
  std::mutex admitting;
  Confinement confinement;
  ActorCounts actor_counts;
  Metrics metrics;
  std::atomic<bool> merging = false;
  std::stop_source stopping;
  const std::unique_ptr<storage::BucketSync> bucket;  // Null if the node has none.
  Executor executor;                                  // It ends first, since its jobs use the rest.
};

// Counts the bytes of an import or a push toward their tenant, until it ends and a record has them. So
// several at once can't each take the whole quota.
class IncomingBytes {
 public:
  // `what` is a noun, such as "the push".
  IncomingBytes(Services& services, std::string tenant, std::string what)
      : services_(services), tenant_(std::move(tenant)), what_(std::move(what)) {}
  IncomingBytes(const IncomingBytes&) = delete;
  ~IncomingBytes() { services_.disk.add_unrecorded(tenant_, -static_cast<int64_t>(counted_bytes_)); }

  // Throws `noCapacity` or `quotaExceeded` unless so many more bytes may be written.
  void take(uint64_t bytes);

 private:
  Services& services_;
  std::string tenant_;
  std::string what_;
  uint64_t taken_bytes_ = 0;
  uint64_t counted_bytes_ = 0;
};

// With this on its command line, the initramfs starts an OCI image, which has no init system.
constexpr std::string_view kOciArgument = " ramet_system=image";

inline bool runs_oci_image(records::Guest::Reader guest) {
  return view(guest.getCommandLine()).ends_with(kOciArgument);
}

inline bool has_agent(records::Guest::Reader guest) {
  return !guest.hasReadyText();
}

}  // namespace ramet
