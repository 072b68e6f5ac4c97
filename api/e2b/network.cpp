#include "ramet/api/e2b/network.h"

#include "ramet/schema/network/egress.h"

namespace ramet::e2b {
namespace {

// E2B's guests have no IPv6, so this means everything there.
constexpr std::string_view kAllTraffic = "0.0.0.0/0";

}  // namespace

void take_egress(Fields& network, Settings& settings) {
  settings.allowed = network.texts("allowOut");
  settings.denied = network.texts("denyOut");
  for (const std::string& range : settings.denied) {
    std::ignore = IpRange::parse(range);
  }
}

void take_ingress(Fields& network, const Options& options, Settings& settings) {
  constexpr size_t kMaxMaskBytes = 255;
  const std::optional<bool> is_public = network.flag("allowPublicTraffic");
  if (is_public == true && !options.allows_public_ports) {
    fail(ErrorCode::PERMISSION_DENIED,
         "this node's operator doesn't allow public ports, with e2b.public_ports; leave "
         "allowPublicTraffic out, and send the sandbox's traffic access token with each request");
  }
  settings.is_public = is_public.value_or(true);
  settings.host_mask = network.text("maskRequestHost");
  if (settings.host_mask.size() > kMaxMaskBytes ||
      !std::ranges::all_of(settings.host_mask, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail(ErrorCode::INVALID_ARGUMENT, "maskRequestHost must be a host name, with a port if you like");
  }
  if (network.flag("exposeLocalhostPorts") == false) {
    refuse_unoffered("exposeLocalhostPorts=false: it always connects to a guest's localhost");
  }
}

// As in E2B, what is allowed by name wins, and all that isn't denied is allowed too.
Message<api::Egress> egress_of(const Settings& settings, const Message<api::Egress>& usual) {
  if (settings.allows_internet && settings.allowed.empty() && settings.denied.empty()) {
    return usual;
  }
  const bool denies_all = !settings.allows_internet || std::ranges::count(settings.denied, kAllTraffic) > 0;
  std::vector<std::string> rules = settings.allowed;
  if (!denies_all) {
    rules.emplace_back("*");
    std::ranges::transform(settings.denied, std::back_inserter(rules),
                           [](const std::string& range) { return "!" + range; });
  }
  return Message<api::Egress>::build([&](api::Egress::Builder egress) {
    fill_texts(egress.initAllow(rules.size()), rules);
    std::ignore = EgressRules(egress);
    if (rules.empty()) {
      egress.setNone();
    } else if (!denies_all && settings.denied.empty()) {
      egress.setOpen();
    }
  });
}

Json describe_network(const Settings& settings, const Options& options) {
  Json network = {{"allowPublicTraffic", settings.is_public && options.allows_public_ports}};
  if (!settings.allowed.empty()) {
    network["allowOut"] = settings.allowed;
  }
  if (!settings.denied.empty()) {
    network["denyOut"] = settings.denied;
  }
  if (!settings.host_mask.empty()) {
    network["maskRequestHost"] = settings.host_mask;
  }
  return network;
}

}  // namespace ramet::e2b
