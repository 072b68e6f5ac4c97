// What the host's own addresses and resolvers mean for its guests.
#pragma once

#include "ramet/actors/core/settings.h"
#include "ramet/schema/control.capnp.h"

namespace ramet {

// The ranges that are closed to guests because of where this host is: its own addresses, and its neighbours
// on public networks that the settings don't allow. Private networks are closed anyway.
std::vector<std::string> own_ranges(const NetworkSettings& settings);

// Puts together what a VMM is told about the network, which it can't find out in its jail.
class HostNetwork {
 public:
  explicit HostNetwork(NetworkSettings settings) : settings_(std::move(settings)) {}

  Message<control::Network> for_guest(api::Egress::Reader egress);

  // Changes whenever the host's addresses, networks or resolvers have.
  [[nodiscard]] uint64_t edition();

 private:
  void refresh();

  NetworkSettings settings_;
  uint64_t edition_ = 0;
  Message<control::Network> host_;
  std::chrono::steady_clock::time_point stale_at_;
};

}  // namespace ramet
