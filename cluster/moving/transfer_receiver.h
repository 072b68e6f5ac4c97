// The receiving end of a transfer.
#pragma once

#include "ramet/cluster/moving/moving.h"

namespace ramet {

peer::TransferReceiver::Client serve_transfer_receiver(Moving& moving);

}  // namespace ramet
