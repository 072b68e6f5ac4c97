// Serves Tenant.subscribe. A subscription is only a position in the catalog's events, so a slow reader costs
// nothing. Without a tenant, it has all events.
#pragma once

#include "ramet/actors/node/runtime.h"

namespace ramet {

void begin_subscription(Runtime& runtime, const std::string& tenant, api::EventPosition::Reader from,
                        api::Tenant::SubscribeResults::Builder results);

}  // namespace ramet
