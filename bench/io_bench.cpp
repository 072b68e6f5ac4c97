// A Debian guest's disk and network against QEMU's, and the node's memory during a large copy.

#include <fstream>
#include <iostream>
#include <thread>

#include "qemu_debian.h"
#include "ramet/actors/host/system/memory.h"
#include "ramet/tests/rig/private_network.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr uint64_t kCopiedBytes = 1'000'000'000;

std::vector<double> rates_in(const std::string& output, const std::string& name) {
  std::vector<double> rates;
  for (const std::string& line : lines_of(output)) {
    if (const std::string start = concat("io ", name, " "); line.starts_with(start)) {
      rates.push_back(std::stod(line.substr(start.size())) / kMiB);
    }
  }
  if (rates.empty()) {
    fail(ErrorCode::INTERNAL, "a guest did not measure ", name, ":\n", output);
  }
  return rates;
}

void measure_throughput(const Report& report) {
  const std::string workload = read_file(RAMET_SOURCE_DIR "/bench/io_workload");
  const TestNode node("");
  const std::string where = host_of(node);
  const std::string ours = node.shell(node.create(), workload);
  node.remove_all_vms();
  node.ramet({"down"});
  const std::string theirs = run_on_qemu(load_config(node.home(), {}), workload);
  for (const char* name : {"disk_write", "disk_read", "download", "upload"}) {
    report.print({name, "MiB/s", "QEMU", rates_in(ours, name), rates_in(theirs, name), {.at_least = 0.8}},
                 where);
  }
}

// The node's side is the same for any guest, and only one on this host moves a gigabyte in seconds.
void measure_copy(const Report& report) {
  const TestNode node(TestNode::with_test_vmm());
  node.up();
  const std::string place = concat(node.create(), ":", (node.home() / "copy").string());
  const auto most_during_copy = [&](uint64_t size) {
    const fs::path file = node.home() / "original";
    replace_file(file, "");
    fs::resize_file(file, size);
    uint64_t most = 0;
    for (const Words& command : {Words{"cp", file, place}, Words{"cp", place, file}}) {
      Background copying(node.command(command));
      for (; is_alive(copying.pid()); std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
        most = std::max(most, measure_process_bytes(node.pid()));
      }
      if (const Result result = copying.wait(); result.code != 0) {
        fail(ErrorCode::INTERNAL, result.err);
      }
    }
    return static_cast<double>(most) / kMiB;
  };
  const double small = most_during_copy(kCopiedBytes / 100);
  report.print({"node_ram_copying_1_gb", "MiB", "copying 10 MB", {most_during_copy(kCopiedBytes)}, {small}},
               "the tests' VMM");
}

}  // namespace

void measure_io(const Report& report) {
  std::cerr << "a Debian guest's disk and network, on Ramet and on QEMU\n";
  const PrivateNetwork network;
  measure_throughput(report);
  measure_copy(report);
}

}  // namespace ramet::testing
