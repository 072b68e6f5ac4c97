// The actors of fleet.h over one link, which turn messages into calls of the API. So they are the same for a
// node in this process and for a cluster elsewhere.
#pragma once

#include "ramet/actors/fleet.h"
#include "ramet/actors/fleet/link.h"

namespace ramet::fleet {

class Hub;

class Actors {
 public:
  // Throws unless it can log in.
  Actors(caf::actor_system& system, Link::Dial dial);
  Actors(const Actors&) = delete;

  // Fails what is under way. The actors then end by themselves.
  ~Actors();

  [[nodiscard]] const FleetActor& fleet() const { return fleet_; }

 private:
  std::shared_ptr<Hub> hub_;
  FleetActor fleet_;
};

}  // namespace ramet::fleet
