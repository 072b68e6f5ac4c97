// OCI images: a VM's start against a plain `create`, and adding one at ten times the size.

#include <iostream>

#include "ramet/tests/rig/oci_archives.h"
#include "ramet/tests/rig/private_network.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr int kRounds = 3;

double create_and_run(const TestNode& node, const Words& options) {
  const double time = millis_of([&] { node.ramet({"exec", node.create(options), "--", "env"}); });
  node.remove_all_vms();
  return time;
}

}  // namespace

void measure_images(const Report& report) {
  std::cerr << "OCI images\n";
  const OciArchives archives;
  const PrivateNetwork network;
  const TestNode node("");
  const std::string where = host_of(node);

  // The first image boots the VM from which later ones' workers come.
  node.ramet({"image", "add", "small", archives.make("busybox")});
  Figure start{"second_vm_of_an_image", "ms", "plain create", {}, {}, {1.25}};
  create_and_run(node, {});
  create_and_run(node, {"--image", "small"});
  for (int round = 0; round < kRounds; ++round) {
    start.add(create_and_run(node, {"--image", "small"}), create_and_run(node, {}));
  }

  // The worker has a fixed size, so only the node's memory could grow.
  const auto add = [&](const char* name) {
    const std::string archive = archives.make(name);
    const double time = millis_of([&] { node.ramet({"image", "add", name, archive}); });
    return std::pair(time, static_cast<double>(node.peak_memory_bytes()) / kMiB);
  };
  const auto [usual_time, usual_peak] = add("noise-32");
  const auto [tenfold_time, tenfold_peak] = add("noise-320");
  report.print_all(
      {start,
       {"add_320_mib", "ms", "32 MiB", {tenfold_time}, {usual_time}, {10}},
       {"peak_memory_for_320_mib", "MiB", "32 MiB", {tenfold_peak}, {usual_peak}, kNoFasterThanTheWork}},
      where);
}

}  // namespace ramet::testing
