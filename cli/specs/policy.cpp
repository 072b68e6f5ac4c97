#include "ramet/cli/specs/policy.h"

#include "ramet/cli/option_values.h"
#include "ramet/node/config/units.h"
#include "ramet/schema/network/egress.h"

namespace ramet::cli {
namespace {

using Change = api::PolicyChange::Builder;
using Text = const std::string&;
using Value = const TomlValue&;

void set_ports(Change change, const std::vector<uint16_t>& ports) {
  change.getPublicPorts().setValue(kj::arrayPtr(ports.data(), ports.size()));
}

constexpr std::array kTraits = {
    Trait{
        "idle_timeout", "DURATION", "Suspend it after so long without activity, such as 60s (0: never)",
        [](Change change, Text text) { change.getIdleTimeout().setMillis(parse_duration(text).count()); },
        [](Change change, Value value) { change.getIdleTimeout().setMillis(value.idle_timeout().count()); }},
    Trait{"persistence", "KIND",
          "persistent, sticky (may be evicted) or ephemeral (deleted when it idles or stops)",
          [](Change change, Text text) {
            change.getPersistence().setValue(parse_choice<api::Persistence>(text));
          },
          [](Change change, Value value) {
            change.getPersistence().setValue(parse_choice<api::Persistence>(value.text()));
          }},
    Trait{"priority", "N", "From 0 to 10, at first 5: of sticky VMs, the lowest is evicted first",
          [](Change change, Text text) {
            change.getPriority().setValue(parse_between(text, 0, api::MAX_PRIORITY, "a number"));
          },
          [](Change change, Value value) {
            change.getPriority().setValue(value.number<int64_t>(0, api::MAX_PRIORITY));
          }},
    Trait{"egress", "POLICY",
          "Where it may connect to: open, none, or names and ranges, such as example.com,192.0.2.0/24",
          [](Change change, Text text) { change.getEgress().setValue(*parse_egress_option(text)); },
          [](Change change, Value value) { change.getEgress().setValue(*parse_egress(value.texts())); }},
    Trait{"public_ports", "PORT,...", "Those whose previews need no token, or none",
          [](Change change, Text text) { set_ports(change, parse_ports(text)); },
          [](Change change, Value value) {
            std::vector<uint16_t> ports;
            value.for_each_item([&](Value port) { ports.push_back(port.number<int64_t>(1, UINT16_MAX)); });
            set_ports(change, ports);
          }},
    Trait{"lifetime", "DURATION", "End it so long from now, whatever it is doing, such as 1h (0: never)",
          [](Change change, Text text) { change.getLifetime().setMillis(parse_duration(text).count()); },
          [](Change change, Value value) { change.getLifetime().setMillis(value.idle_timeout().count()); }},
    Trait{"after_lifetime", "END", "delete, which is the default, suspend or stop",
          [](Change change, Text text) {
            change.getAfterLifetime().setValue(parse_choice<api::LifetimeEnd>(text));
          },
          [](Change change, Value value) {
            change.getAfterLifetime().setValue(parse_choice<api::LifetimeEnd>(value.text()));
          }},
    Trait{"notes", "TEXT", "Any text of your own, which is kept with it",
          [](Change change, Text text) { change.getNotes().setValue(text); },
          [](Change change, Value value) { change.getNotes().setValue(value.text()); }},
};

}  // namespace

std::span<const Trait> policy_traits() {
  return kTraits;
}

}  // namespace ramet::cli
