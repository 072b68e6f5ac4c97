// Each trait of a VM's policy, as an option of `create` and `set`, as a key of a spec, and in JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "ramet/node/config/toml_value.h"
#include "ramet/schema/api.capnp.h"

namespace ramet::cli {

struct Trait {
  const char* key;  // In a spec's [policy]. The option has dashes for its underscores.
  const char* type;
  const char* help;
  void (*from_option)(api::PolicyChange::Builder change, const std::string& text);
  void (*from_spec)(api::PolicyChange::Builder change, const TomlValue& value);
  const char* json_key;
  nlohmann::ordered_json (*to_json)(api::VmPolicy::Reader policy);
};

std::span<const Trait> policy_traits();

nlohmann::ordered_json egress_json(api::Egress::Reader egress);

}  // namespace ramet::cli
