// Each trait of a VM's policy, as an option of `create` and `set`, and as a key of a spec.
#pragma once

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
};

std::span<const Trait> policy_traits();

}  // namespace ramet::cli
