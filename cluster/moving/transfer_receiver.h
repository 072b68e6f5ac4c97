#pragma once

#include "ramet/cluster/moving/moving.h"

namespace ramet {

// The receiving end of a transfer.
peer::TransferReceiver::Client serve_transfer_receiver(Moving& moving);

}  // namespace ramet
