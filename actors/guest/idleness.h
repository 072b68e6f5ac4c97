// Tells when a running VM has become idle.
#pragma once

#include "ramet/actors/host/vmm_link.h"

namespace ramet {

// Resolves once a running VM has had no request, no running command and no sustained work for `timeout`, from
// now on.
kj::Promise<void> when_idle(VmmLink& vmm, std::chrono::milliseconds timeout, const IdleSettings& settings);

}  // namespace ramet
