// Measures QEMU with the Debian guest.
#pragma once

#include "ramet/node/config/config.h"

namespace ramet::testing {

// Boots the Debian guest of this configuration on QEMU with KVM, virtio and user networking, and returns what
// a script printed in it. Where Ramet would need the emulated host, QEMU runs in one too. Needs a
// PrivateNetwork.
std::string run_on_qemu(const Config& config, const std::string& script);

}  // namespace ramet::testing
