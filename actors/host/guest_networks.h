// Keeps each VMM up to date with its VM's egress policy and with the host's addresses.
#pragma once

#include "ramet/actors/host/system/host_network.h"
#include "ramet/actors/host/vmms.h"
#include "ramet/schema/network/node_ranges.h"

namespace ramet {

class GuestNetworks {
 public:
  GuestNetworks(const NetworkSettings& settings, Vmms& vmms) : host_(settings), vmms_(vmms) {}

  // For a VMM that is about to start.
  Message<control::Network> describe(const VmId& vm, api::Egress::Reader egress) {
    const Told& told = told_[vm] = {Message<api::Egress>(egress), host_.edition()};
    return host_.for_guest(*told.egress);
  }

  kj::Promise<void> set_egress(const VmId& vm, api::Egress::Reader egress) {
    VmmLink& vmm = vmms_.link(vm);
    auto request = vmm.vmm().setNetworkRequest();
    request.setNetwork(*describe(vm, egress));
    return vmm.call(kj::mv(request));
  }

  // Tells the VMMs if the host's addresses have changed.
  void refresh() {
    std::erase_if(told_, [this](const auto& entry) { return !vmms_.running().contains(entry.first); });
    const uint64_t edition = host_.edition();
    for (const auto& [vm, told] : told_) {
      if (told.edition != edition) {
        tasks_.add(set_egress(vm, *told.egress));
      }
    }
  }

  [[nodiscard]] NodeRanges node_ranges() { return NodeRanges(*host_.for_guest({})); }

 private:
  struct Told {
    Message<api::Egress> egress;
    uint64_t edition = 0;
  };

  HostNetwork host_;
  Vmms& vmms_;
  std::map<VmId, Told> told_;
  kj::TaskSet tasks_{ignore_failures()};
};

}  // namespace ramet
