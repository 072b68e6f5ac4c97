// A guest's disk and network against QEMU's, and the node's memory during a large copy.

#include <fcntl.h>

#include <fstream>
#include <iostream>
#include <thread>

#include "qemu_debian.h"
#include "qemu_peer.h"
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

void drop_from_page_cache(const fs::path& directory) {
  for (const auto& entry : fs::directory_iterator(directory)) {
    const File file = File::open(entry.path());
    file.sync();
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

// The freestanding guest drives both disks, since only its vCPU and the devices' threads run on real cores.
void measure_random_reads(const Report& report) {
  struct Row {
    const char* name;
    char units;  // Of 4096 reads.
    bool beside_writer;
    bool is_cached;
  };
  constexpr int kSamples = 9;
  constexpr uint64_t kDiskBytes = 128 * kMiB;

  const TestNode node(TestNode::with_freestanding_guest());
  const std::string where = host_of(node);
  Api api(node);
  const auto ours = FreestandingVm::create(api.client, 128 * kMiB);
  require_answer(ours.ask('y'), "filled 0");
  // Most of what a guest reads is in sealed layers, whose checksums are in their files.
  suspend_and_settle(api, ours.id());
  ours.resume();

  const TemporaryDirectory directory;
  replace_file(directory / "disk", "");
  fs::resize_file(directory / "disk", kDiskBytes);
  QemuMachine machine = QemuMachine::freestanding(128 * kMiB);
  machine.arguments.insert(machine.arguments.end(),
                           {"-global", "virtio-mmio.force-legacy=false", "-drive",
                            "if=none,id=disk,format=raw,aio=io_uring,file=" + (directory / "disk").string(),
                            "-device", "virtio-blk-device,drive=disk"});
  QemuPeer theirs(machine);
  theirs.await_ready();
  require_answer(theirs.ask('y'), "filled 0");
  require_answer(theirs.ask('f'), "flush 0");

  for (const Row row :
       {Row{"random_reads", 50, false, true}, Row{"random_reads_beside_flushes", 50, true, true},
        Row{"random_reads_uncached", 2, false, false}}) {
    Figure figure{row.name, "k/s", "QEMU with io_uring", {}, {}, {.at_least = 1}};
    const std::string command = {'R', row.units, static_cast<char>(row.beside_writer ? 1 : 0)};
    const auto rate = [&](const fs::path& files, const std::function<std::string()>& ask) {
      if (!row.is_cached) {
        drop_from_page_cache(files);
      }
      return row.units * 4096 / millis_of([&] { require_answer(ask(), "read 0"); });
    };
    for (int sample = 0; sample < kSamples; ++sample) {
      figure.add(rate(node.home() / "files", [&] { return ours.ask(command); }), rate(directory.path(), [&] {
                   theirs.type(command);
                   return theirs.read_until("\n");
                 }));
    }
    report.print(figure, where);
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
  std::cerr << "a guest's disk and network, on Ramet and on QEMU\n";
  measure_random_reads(report);
  const PrivateNetwork network;
  measure_throughput(report);
  measure_copy(report);
}

}  // namespace ramet::testing
