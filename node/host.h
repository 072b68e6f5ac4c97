// What this host offers, and where Ramet's own files are on it.
#pragma once

#include "ramet/node/config/config.h"

namespace ramet {

struct KvmSupport {
  enum class Kind { kNone, kSoftware, kHardware };

  Kind kind = Kind::kNone;
  std::string finding;
  std::string advice;  // What to do about it, unless it is hardware KVM.
};

KvmSupport probe_kvm(const fs::path& device);

// Whether the node runs in the emulated host. Throws if the configuration demands a KVM that isn't there.
bool needs_emulation(const Config& config, const KvmSupport& kvm);

// KVM and the emulated host each keep a store. Throws if "auto" would start on one while the VMs are in the
// other.
void require_own_store(const Config& config, const KvmSupport& kvm);

fs::path own_program();
fs::path sibling_program(const char* name);

// Ramet's programs lie side by side, and config/ is in ../share/ramet.
fs::path ramet_program(const Config& config, const char* name);
fs::path shared_directory(const Config& config);
fs::path vmm_program(const Config& config);

// Empty if there is none in PATH or the system's directories.
fs::path find_program(const std::string& name);

// Builds an image unless the cache has it, with progress on the standard error, and returns its directory.
fs::path build_image(const Config& config);

// The configurations that have each of the node's recipes as their image.
std::vector<Config> configs_of_recipes(const Config& config);

// Builds it anew, with today's packages.
void renew_image(const Config& config);

// How long ago it was built, if the cache has it.
std::optional<std::chrono::days> age_of_image(const Config& config);

// The node's settings, with the guest's files and the VMM filled in.
NodeSettings complete_settings(const Config& config);

}  // namespace ramet
