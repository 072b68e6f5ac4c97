#pragma once

#include "ramet/cluster/cluster.h"

namespace ramet {

// The receiving end of a transfer.
peer::TransferReceiver::Client serve_transfer_receiver(Cluster& cluster);

}  // namespace ramet
