// A sandbox's network settings.
#pragma once

#include "ramet/api/e2b/options.h"
#include "ramet/api/e2b/sandbox.h"

namespace ramet::e2b {

// Where it may connect to. What the request leaves out is cleared.
void take_egress(Fields& network, Settings& settings);

// Who may reach its ports. That is settled when it is made.
void take_ingress(Fields& network, const Options& options, Settings& settings);

// A sandbox that has no rules gets the `usual` policy.
Message<api::Egress> egress_of(const Settings& settings, const Message<api::Egress>& usual);
Json describe_network(const Settings& settings, const Options& options);

}  // namespace ramet::e2b
