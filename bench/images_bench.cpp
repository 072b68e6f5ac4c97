// OCI images: a VM's start against a plain `create`, and adding one at ten times the size.

#include <iostream>

#include "ramet/tests/rig/private_network.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr int kRounds = 3;

std::string output_of(const Words& argv) {
  const Result result = Background(argv).wait();
  if (result.code != 0) {
    fail(ErrorCode::INTERNAL, argv.front(), " has failed: ", result.err);
  }
  return result.out;
}

double peak_mebibytes(pid_t pid) {
  const std::string status = read_file(concat("/proc/", pid, "/status"));
  constexpr std::string_view kField = "VmHWM:";
  return std::stod(status.substr(status.find(kField) + kField.size())) / kKiB;
}

double create_and_run(const TestNode& node, const Words& options) {
  const double time = millis_of([&] { node.ramet({"exec", node.create(options), "--", "env"}); });
  node.remove_all_vms();
  return time;
}

}  // namespace

void measure_images(const Report& report) {
  std::cerr << "OCI images\n";
  const std::string parts = lines_of(output_of({RAMET_SOURCE_DIR "/tests/debian/fetch-image-parts"})).at(0);
  const PrivateNetwork network;
  const TemporaryDirectory archives;
  output_of({"python3", "-B", concat(RAMET_SOURCE_DIR, "/tests/debian/make_images.py"), parts,
             archives.path(), "busybox", "noise-32", "noise-320"});
  const TestNode node("");
  const std::string where = host_of(node);

  // The first image boots the VM from which later ones' workers come.
  node.ramet({"image", "add", "small", archives / "busybox.tar"});
  Figure start{"second_vm_of_an_image", "ms", "plain create", {}, {}, {1.25}};
  create_and_run(node, {});
  create_and_run(node, {"--image", "small"});
  for (int round = 0; round < kRounds; ++round) {
    start.add(create_and_run(node, {"--image", "small"}), create_and_run(node, {}));
  }

  // The command line holds no more than the node, and the worker has a fixed size. In the emulated host, this
  // is the peak of the emulator.
  const auto add = [&](const char* name) {
    const double time =
        millis_of([&] { node.ramet({"image", "add", name, archives / concat(name, ".tar")}); });
    return std::pair(time, peak_mebibytes(node.pid()));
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
