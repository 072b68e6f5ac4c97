// The machine that the emulated host is: a small VM on QEMU's software CPU, which emulates AMD-V.
#pragma once

#include "ramet/node/config/config.h"

namespace ramet {

// As the emulated host sees them: the real host's loopback, and its own port for the cluster.
constexpr const char* kOuterLoopback = "198.19.254.2";
constexpr uint16_t kInnerClusterPort = 7401;

constexpr const char* kQemu = "qemu-system-x86_64";

// They save the emulated CPU much work, and would weaken a real host or guest.
constexpr const char* kEmulationArguments = "mitigations=off init_on_alloc=0 norandmaps";

// Those that load qemu_plugin.cpp. It tries them on the installed QEMU first, and fails if that refuses.
std::vector<std::string> plugin_arguments(const Config& config);

// Makes an initramfs of DIRECTORY/tree, and a store beside it if there is none.
void pack_emulated_host(const Config& config, const fs::path& image, const fs::path& directory);

// The console is on the standard output, and `socket` is joined to a virtual serial port.
std::vector<std::string> emulator_arguments(const Config& config, const fs::path& image,
                                            const fs::path& directory,
                                            const std::vector<fs::path>& root_disks, int socket);

}  // namespace ramet
