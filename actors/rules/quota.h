// Checks a tenant's quota against what all nodes hold for it.
#pragma once

#include "ramet/schema/message.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

using Holdings = Message<msg::Holdings>;

Holdings operator+(const Holdings& left, const Holdings& right);

bool limits_vms(api::Quota::Reader quota);

// Why a tenant's VMs may not write.
inline std::string far_over_quota(const std::string& tenant) {
  return "tenant " + tenant +
         " stores far more than its quota; delete VMs, snapshots or repositories, or raise the quota";
}

// Whether what is checked makes VMs, or only runs one. Having too many is no reason not to wake one.
enum class Growth { kNewVms, kCompute };

// Throws `quotaExceeded` if all nodes together hold too much, with what the request has reserved.
void require_within_quota(api::TenantInfo::Reader tenant, const Holdings& total, Growth growth);

}  // namespace ramet
