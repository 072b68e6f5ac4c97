// Running a comparison where Linux guests run: here, or else with both its sides in one emulated host.
#pragma once

#include "ramet/node/config/config.h"
#include "report.h"

namespace ramet::testing {

constexpr const char* kInsideFlag = "--inside-emulated-host";

// What a comparison has to work with.
struct LinuxHost {
  const TestNode& node;
  GuestSettings guest;
  uint64_t memory_bytes;
  fs::path overlay;  // An empty qcow2 layer over the root disk.
};

// The comparisons.
Figures compare_debian(const LinuxHost& host);
Figures compare_next(const LinuxHost& host);
Figures compare_used(const LinuxHost& host);

// `name` is "debian", "next" or "used". Leaves this process in a private network.
void measure_on_linux_host(const Report& report, const std::string& name, const std::string& image,
                           uint64_t memory_bytes);

// What that runs in the emulated host.
void measure_inside(const std::string& name);

// Runs a program in an emulated host that has QEMU, the guest's boot files as /guest-kernel and
// /guest-initramfs, an overlay over its root disk as /store/overlay, and what `furnish` adds to its tree.
// Returns its console's text.
std::string run_in_emulated_host(
    const Config& config, const Words& argv,
    const std::function<void(const fs::path& tree)>& furnish = [](const auto& /*tree*/) {});

void make_overlay(const fs::path& overlay, const fs::path& base, uint64_t bytes);

}  // namespace ramet::testing
