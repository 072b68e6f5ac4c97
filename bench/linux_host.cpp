#include <fstream>
#include <iostream>
#include <map>

#include "linux_host.h"
#include "ramet/node/emulated/emulator.h"
#include "ramet/node/host.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Goal, at_most, at_least)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Figure, name, unit, peer, values, peer_values, goal)

namespace {

constexpr std::string_view kFiguresMark = "figures: ";

Figures compare(const std::string& name, const TestNode& node, const fs::path& overlay) {
  const NodeSettings settings = complete_settings(load_config(node.home(), {}));
  node.up();
  const LinuxHost host{node, settings.guest, settings.default_memory_bytes, overlay};
  const std::map<std::string, Figures (*)(const LinuxHost&)> comparisons = {
      {"debian", compare_debian}, {"next", compare_next}, {"used", compare_used}};
  return comparisons.at(name)(host);
}

std::string inner_config(const Config& config) {
  NodeSettings settings = complete_settings(config);
  settings.vmm_program = "/bin/ramet-vmm";
  settings.guest = {"/guest-kernel", "/guest-initramfs", "/dev/vdb",
                    concat(kEmulationArguments, " ", settings.guest.command_line), ""};
  settings.deadlines.boot = settings.deadlines.answer = settings.deadlines.store;
  settings.jail.cgroup = "/sys/fs/cgroup";
  return to_toml(settings, {}, config.log_level);
}

Figures compare_in_emulated_host(const std::string& name, const Config& config) {
  const std::string console =
      run_in_emulated_host(config, {"ramet-bench", kInsideFlag, name}, [&](const fs::path& tree) {
        for (const char* program : {"ramet", "ramet-vmm", "ramet-bench"}) {
          fs::create_symlink(sibling_program(program), tree / "bin" / program);
        }
        replace_file(tree / "ramet.toml", inner_config(config));
      });
  for (const std::string& line : lines_of(console)) {
    if (line.starts_with(kFiguresMark)) {
      return nlohmann::json::parse(line.substr(kFiguresMark.size()));
    }
  }
  fail(ErrorCode::INTERNAL, "the emulated host gave no figures:\n", console);
}

}  // namespace

void measure_on_linux_host(const Report& report, const std::string& name, const std::string& image,
                           uint64_t memory_bytes) {
  const PrivateNetwork network(image);
  const TestNode node(concat("[guest]\nimage = ", std::quoted(image),
                             "\n[defaults]\negress = 'none'\nmemory = '", memory_bytes / kMiB, "M'\n"));
  Config config = load_config(node.home(), {});
  if (needs_emulation(config, probe_kvm(config.node.kvm_device))) {
    config.emulated_memory_bytes += 4 * memory_bytes;
    report.print_all(compare_in_emulated_host(name, config), "emulated host");
    return;
  }
  const fs::path root_disk = complete_settings(config).guest.root_disk;
  make_overlay(node.home() / "overlay", root_disk, fs::file_size(root_disk));
  report.print_all(compare(name, node, node.home() / "overlay"), host_of(node));
}

void measure_inside(const std::string& name) {
  const TestNode node(read_file("/ramet.toml"));
  const nlohmann::json figures = compare(name, node, "/store/overlay");
  std::cout << "\n" << kFiguresMark << figures << std::endl;
}

std::string run_in_emulated_host(const Config& config, const Words& argv,
                                 const std::function<void(const fs::path&)>& furnish) {
  const GuestSettings guest = complete_settings(config).guest;
  const TemporaryDirectory directory;
  const fs::path tree = directory / "tree";
  fs::create_directories(tree / "bin");
  fs::create_symlink(find_program(kQemu), tree / "bin" / kQemu);
  fs::create_symlink(guest.kernel, tree / "guest-kernel");
  fs::create_symlink(guest.initramfs, tree / "guest-initramfs");
  // QEMU looks for these from its own directory.
  fs::create_directories(tree / "share/qemu");
  for (const fs::path rom : {"/usr/share/seabios/bios-256k.bin", "/usr/share/seabios/bios-microvm.bin",
                             "/usr/share/qemu/linuxboot_dma.bin", "/usr/share/qemu/kvmvapic.bin"}) {
    fs::create_symlink(rom, tree / "share/qemu" / rom.filename());
  }
  make_overlay(tree / "overlay", "/dev/vdb", fs::file_size(guest.root_disk));
  std::ofstream arguments(tree / "arguments");
  for (const std::string& argument : argv) {
    arguments << argument << '\0' << std::flush;
  }
  replace_file(tree / "bench-init", R"(#!/bin/busybox sh
      . /prepare
      busybox ip link set lo up
      busybox ln -s busybox /bin/env
      busybox cp /overlay /store
      PATH=/bin TMPDIR=/store busybox xargs -0 env < /arguments
      )",
               0755);
  furnish(tree);

  const fs::path image = build_image(config);
  pack_emulated_host(config, image, directory.path());
  const auto unused = make_socket_pair();
  Program emulator{
      emulator_arguments(config, image, directory.path(), {guest.root_disk}, unused.first.get())};
  *std::next(std::ranges::find(emulator.argv, "-append")) += " rdinit=/bench-init";
  std::ranges::copy(plugin_arguments(config), std::back_inserter(emulator.argv));
  emulator.inherited = {unused.first.get()};
  return emulator.run();
}

// Ramet's disk is copy-on-write too.
void make_overlay(const fs::path& overlay, const fs::path& base, uint64_t bytes) {
  std::ignore = Program{{"qemu-img", "create", "-f", "qcow2", "-u", "-F", "raw", "-b", base, overlay,
                         std::to_string(bytes)}}
                    .run();
}

}  // namespace ramet::testing
