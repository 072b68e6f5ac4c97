#include "ramet/actors/rules/quota.h"

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet {

Holdings operator+(const Holdings& left, const Holdings& right) {
  return Holdings::build([&](auto sum) {
    sum.setVms(left->getVms() + right->getVms());
    sum.setCpus(left->getCpus() + right->getCpus());
    sum.setMemoryBytes(left->getMemoryBytes() + right->getMemoryBytes());
    sum.setStoredBytes(left->getStoredBytes() + right->getStoredBytes());
    sum.setOthers(left->getOthers() + right->getOthers());
  });
}

bool limits_vms(api::Quota::Reader quota) {
  return quota.getVms() > 0 || quota.getCpus() > 0 || quota.getMemoryBytes() > 0;
}

void require_within_quota(api::TenantInfo::Reader tenant, const Holdings& total, Growth growth) {
  const auto quota = tenant.getQuota();
  const auto refuse = [&](const auto& wanted, const auto& allowed, const char* what) {
    fail(ErrorCode::QUOTA_EXCEEDED, "with this, tenant ", view(tenant.getName()), " would have ", wanted,
         " of its ", allowed, " ", what);
  };
  if (growth == Growth::kNewVms && quota.getVms() > 0 && total->getVms() > quota.getVms()) {
    refuse(total->getVms(), quota.getVms(), "VMs");
  }
  if (quota.getCpus() > 0 && total->getCpus() > quota.getCpus()) {
    refuse(total->getCpus(), quota.getCpus(), "vCPUs");
  }
  if (quota.getMemoryBytes() > 0 && total->getMemoryBytes() > quota.getMemoryBytes()) {
    refuse(format_bytes(total->getMemoryBytes()), format_bytes(quota.getMemoryBytes()), "of memory");
  }
}

}  // namespace ramet
