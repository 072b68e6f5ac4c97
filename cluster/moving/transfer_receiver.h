#pragma once

#include "ramet/cluster/cluster.h"

namespace ramet {

// The receiving end of a shipment.
peer::Dock::Client serve_dock(Cluster& cluster);

}  // namespace ramet
