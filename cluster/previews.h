#pragma once

#include "ramet/cluster/backend.h"
#include "ramet/schema/previews.capnp.h"

// Who may see a preview. A token is its expiry and an HMAC of that, the VM and the port, under the key in
// HOME/preview.key. So nothing is stored for it, and removing that file revokes them all.
namespace ramet {

void describe_preview(const Services& services, const VmId& vm, api::Vm::PreviewParams::Reader params,
                      api::Preview::Builder preview);

// For the I/O thread.
previews::Previews::Client make_previews(Backend& backend);

}  // namespace ramet
