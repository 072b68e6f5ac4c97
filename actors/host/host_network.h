#pragma once

#include "ramet/actors/settings.h"
#include "ramet/schema/control.capnp.h"

namespace ramet {

// The addresses of this host's interfaces.
std::vector<std::string> own_addresses();

// Puts together what a VMM is told about the network, which it can't find out in its jail.
class HostNetwork {
 public:
  explicit HostNetwork(NetworkSettings settings) : settings_(std::move(settings)) {}

  Message<control::Network> for_guest(api::Egress::Reader egress);

 private:
  NetworkSettings settings_;
  Message<control::Network> host_;
  std::chrono::steady_clock::time_point stale_at_;
};

}  // namespace ramet
