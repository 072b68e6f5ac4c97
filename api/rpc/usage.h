// Reports what tenants and VMs have used.
#pragma once

#include "ramet/actors/core/services.h"
#include "ramet/actors/node/runtime.h"

namespace ramet {

// Serves Tenant.usage.
void report_usage(Services& services, const std::string& tenant, api::Tenant::UsageParams::Reader params,
                  api::Tenant::UsageResults::Builder results);

// Serves Vm.usage.
void report_usage(Services& services, const VmId& vm, api::Usage::Builder usage);

// What the VM really uses of its host.
Async<Message<api::VmStats>> measure_stats(Runtime& runtime, VmId vm);

}  // namespace ramet
