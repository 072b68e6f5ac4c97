#pragma once

#include <algorithm>
#include <array>

#include "ramet/schema/api.capnp.h"

namespace ramet {

// Every change of state that a VM's record may undergo. A record begins as `running`, and can be deleted in
// any state.
constexpr bool can_become(api::VmState from, api::VmState to) {
  using enum api::VmState;
  constexpr std::array<std::pair<api::VmState, api::VmState>, 8> kTransitions = {{
      {RUNNING, SUSPENDING},
      {RUNNING, STOPPED},
      {RUNNING, FAILED},
      {SUSPENDING, SUSPENDED},
      {SUSPENDING, RUNNING},
      {SUSPENDING, STOPPED},
      {SUSPENDING, FAILED},
      {SUSPENDED, RUNNING},
  }};
  return std::find(kTransitions.begin(), kTransitions.end(), std::pair(from, to)) != kTransitions.end();
}

}  // namespace ramet
