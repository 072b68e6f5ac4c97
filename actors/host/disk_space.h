// Keeps the store's filesystem from filling up. Any thread may use it.
//
// The floor is what must stay free: `storage.floor`, for the catalog and the logs, and then the room to
// suspend every running VM, and then what snapshots and merges have claimed. Whatever else grows must leave
// that much. Free space is what the filesystem says, so it has every file in it, also the deleted ones.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "ramet/storage/layers/file.h"

namespace ramet {

class DiskSpace {
 public:
  using Claim = std::shared_ptr<void>;

  // A tenth of the filesystem, from 64 MiB to 4 GiB.
  static uint64_t default_floor(const fs::path& home);

  // A floor of 0 is the default one.
  DiskSpace(fs::path home, uint64_t floor_bytes, uint64_t host_memory_bytes);

  [[nodiscard]] uint64_t free_bytes() const { return fs::space(home_).available; }
  [[nodiscard]] uint64_t floor_bytes() const;
  [[nodiscard]] uint64_t room_bytes() const;  // Above the floor.

  // The room that a node with a bucket tries to keep, so that guests seldom reach the floor.
  [[nodiscard]] uint64_t headroom_bytes() const { return base_bytes_ / 2; }

  // What so many more running VMs add to the floor, at most.
  [[nodiscard]] uint64_t bytes_to_run(size_t vms, uint64_t memory_bytes_of_each) const;

  // A read-only file whose 8 bytes always hold the floor, for a VMM.
  [[nodiscard]] File open_floor() const;

  void note_running(size_t vms, uint64_t memory_bytes);

  // These throw `noCapacity`. `what` is a noun, such as "the import".
  void require_room(std::string_view what, uint64_t bytes = 0) const;
  void require_room_to_run(size_t more_vms, uint64_t more_memory_bytes) const;

  // A small change to the catalog may take a quarter of `storage.floor`, so that a VM that is held can still
  // be changed. One that may take a right away gets half of it. The rest is for deletions and suspensions,
  // which are never refused.
  void require_room_for_record() const;
  void require_room_for_revocation() const;

  // Where the running VMs' sizes exceed the host's RAM, the floor covers only the RAM. A suspension at the
  // floor then uses up disk space, and frees RAM that the other guests can fill. From then on the guests may
  // only have as much RAM as the disk can still take. The second says how much of the RAM is available so.
  void note_suspension();
  [[nodiscard]] uint64_t storable_memory_bytes(uint64_t available_bytes);

  // Raises the floor by a file that is about to be written, for as long as the claim is kept.
  [[nodiscard]] Claim claim(std::string_view what, uint64_t bytes);

  // The most that storing so much of guests' memory can take.
  [[nodiscard]] uint64_t bytes_to_store(uint64_t memory_bytes) const;

  // A tenant's bytes on this disk that no record counts: what is on its way in, and files that were deleted
  // while its VMs have them open.
  void add_unrecorded(const std::string& tenant, int64_t change);
  [[nodiscard]] uint64_t unrecorded_bytes(std::string_view tenant) const;  // Of all, for an empty name.

  // What the other nodes of a cluster last said that they store for a tenant.
  void note_elsewhere(const std::string& tenant, uint64_t bytes);
  [[nodiscard]] uint64_t bytes_elsewhere(const std::string& tenant) const;

 private:
  // These two need the lock.
  [[nodiscard]] uint64_t floor_with(size_t more_vms, uint64_t more_memory_bytes) const;
  void publish_floor() const;

  void require_free(std::string_view what, uint64_t bytes, uint64_t floor_bytes) const;

  const fs::path home_;
  const uint64_t base_bytes_;
  const uint64_t host_memory_bytes_;
  const File floor_;

  mutable std::mutex mutex_;
  size_t running_vms_ = 0;
  uint64_t running_memory_bytes_ = 0;
  uint64_t claimed_bytes_ = 0;
  bool is_overdrawn_ = false;
  std::map<std::string, uint64_t, std::less<>> unrecorded_;
  std::map<std::string, uint64_t> elsewhere_;
};

}  // namespace ramet
