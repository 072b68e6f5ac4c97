// Every change of state that a VM's record may undergo. A record begins as `running`. In any state it can be
// deleted, or rolled back, which makes it `suspended` or `stopped`.
#pragma once

#include <algorithm>
#include <array>

#include "ramet/schema/api.capnp.h"

namespace ramet {

constexpr bool can_become(api::VmState from, api::VmState to) {
  using State = api::VmState;
  constexpr std::array<std::pair<State, State>, 14> kTransitions = {{
      {State::RUNNING, State::SUSPENDING},
      {State::RUNNING, State::STOPPED},
      {State::RUNNING, State::FAILED},
      {State::SUSPENDING, State::SUSPENDED},
      {State::SUSPENDING, State::RUNNING},
      {State::SUSPENDING, State::STOPPED},
      {State::SUSPENDING, State::FAILED},
      {State::SUSPENDED, State::RUNNING},
      {State::SUSPENDED, State::STOPPED},
      {State::STOPPED, State::STARTING},
      {State::FAILED, State::STARTING},
      {State::STARTING, State::RUNNING},
      {State::STARTING, State::STOPPED},
      {State::STARTING, State::FAILED},
  }};
  return std::find(kTransitions.begin(), kTransitions.end(), std::pair(from, to)) != kTransitions.end();
}

}  // namespace ramet
