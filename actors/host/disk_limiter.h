// The node's side of each VMM's limits on its disk. It shares a tenant's room out among its VMs, learns whose
// writes wait, and has VMMs let go of files that were merged away. It lives on the I/O thread.
#pragma once

#include "ramet/actors/core/services.h"
#include "ramet/actors/host/vmm_link.h"

namespace ramet {

class DiskLimiter {
 public:
  DiskLimiter(Services& services, kj::Timer& timer) : services_(services), timer_(timer) {}
  DiskLimiter(const DiskLimiter&) = delete;
  ~DiskLimiter() = default;

  // From one to the other, this VMM is looked after. It writes nothing before the first.
  void attend(const VmId& vm, VmmLink& vmm);
  void dismiss(const VmId& vm);

  // A guest that shuts down will not be suspended, and so may use the room that was kept for that.
  void allow_shutdown(const VmId& vm);

  // Gives the VMM today's files in place of those that no record has any more. What it can't let go of, such
  // as memory that it maps, counts toward its tenant.
  void drop_merged_layers(const VmId& vm);

  // Renews the allowances that are out of date, and names the VMs that have no room.
  Message<msg::HeldVms> tend();

 private:
  struct LimitedVm {
    kj::Own<VmmLink> vmm;
    std::string tenant{};
    uint64_t allowance_bytes = 0;
    uint64_t slack_bytes = 0;
    Message<control::Stall> stall{};
    std::vector<std::string> deleted_files{};
    kj::Own<kj::TaskSet> tasks = kj::heap<kj::TaskSet>(ignore_failures());
  };

  // What a tenant may still store, less what was handed out since that was counted.
  struct Room {
    uint64_t bytes = 0;
    size_t vms = 0;
    kj::TimePoint counted_at = kj::origin<kj::TimePoint>();
  };

  // One that VMMs of a tenant have open.
  struct DeletedFile {
    size_t holders = 0;
    uint64_t bytes = 0;
  };

  Room& room_of(const std::string& tenant);
  void take_back_excess(const std::string& tenant, uint64_t share);
  [[nodiscard]] static uint64_t share_of(const Room& room);
  void allow(LimitedVm& limited, uint64_t bytes);
  void renew_allowance(LimitedVm& limited);
  kj::Promise<void> follow_stalls(LimitedVm& limited);
  kj::Promise<void> look_at_files(const VmId& vm, LimitedVm& limited, bool may_replace);
  kj::Promise<void> replace_layers(const VmId& vm, LimitedVm& limited);
  void set_deleted_files(LimitedVm& limited, const std::map<std::string, uint64_t>& files);
  [[nodiscard]] std::optional<Message<msg::HeldVms::Held>> describe_hold(const VmId& vm,
                                                                         const LimitedVm& limited);

  Services& services_;
  kj::Timer& timer_;
  std::map<std::string, Room> rooms_;
  std::map<std::pair<std::string, std::string>, DeletedFile> deleted_;  // By tenant and file.
  std::map<VmId, LimitedVm> vms_;
};

}  // namespace ramet
