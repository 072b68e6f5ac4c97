#include "qemu_debian.h"

#include <fstream>

#include "ramet/cli/emulator.h"
#include "ramet/cli/host.h"
#include "ramet/storage/file_capability.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {
namespace {

// A qcow2 overlay, since Ramet's disk is copy-on-write too. QEMU's own `snapshot=on` would ignore flushes.
void make_overlay(const fs::path& overlay, const fs::path& base, uint64_t bytes) {
  std::ignore = Program{{"qemu-img", "create", "-f", "qcow2", "-u", "-F", "raw", "-b", base, overlay,
                         std::to_string(bytes)}}
                    .run();
}

// The addresses are those that the image sets.
Words guest_arguments(const NodeSettings& node, const fs::path& overlay,
                      const std::string& kernel_arguments) {
  const std::string fetch_and_run = "/bin/bash -c 'curl -s http://11.0.0.1/peer.sh | bash &> /dev/ttyS0'";
  return {cli::kQemu,
          "-nodefaults",
          "-no-user-config",
          "-no-reboot",
          "-display",
          "none",
          "-serial",
          "stdio",
          "-accel",
          "kvm",
          "-machine",
          "q35",
          "-cpu",
          "host",
          "-m",
          concat(node.default_memory_bytes / kMiB, "M"),
          "-kernel",
          node.guest.kernel,
          "-initrd",
          node.guest.initramfs,
          "-append",
          concat("console=ttyS0 quiet panic=-1 no_timer_check net.ifnames=0 systemd.show_status=error ",
                 kernel_arguments, " systemd.run=\"", fetch_and_run, "\""),
          "-drive",
          "if=virtio,format=qcow2,discard=unmap,file=" + overlay.string(),
          "-netdev",
          "user,id=net,net=198.19.255.0/24,host=198.19.255.1",
          "-device",
          "virtio-net-pci,netdev=net,romfile=",
          "-device",
          "virtio-rng-pci"};
}

// The emulated host's own init, with QEMU in the place of the node.
std::string run_in_emulated_host(const Config& config, NodeSettings node) {
  const TemporaryDirectory directory;
  const fs::path tree = directory / "tree";
  fs::create_directories(tree / "bin");
  fs::create_symlink(find_program(cli::kQemu), tree / "bin" / cli::kQemu);
  fs::create_symlink(std::exchange(node.guest.kernel, "/guest-kernel"), tree / "guest-kernel");
  fs::create_symlink(std::exchange(node.guest.initramfs, "/guest-initramfs"), tree / "guest-initramfs");
  for (const fs::path rom : {"/usr/share/seabios/bios-256k.bin", "/usr/share/qemu/linuxboot_dma.bin",
                             "/usr/share/qemu/kvmvapic.bin"}) {
    fs::create_symlink(rom, tree / rom.filename());
  }
  make_overlay(tree / "overlay", "/dev/vdb", fs::file_size(node.guest.root_disk));
  std::ofstream arguments(tree / "arguments");
  for (const std::string& argument : guest_arguments(node, "/store/overlay", cli::kEmulationArguments)) {
    arguments << argument << '\0';
  }
  arguments << "-L" << '\0' << "/" << '\0' << std::flush;
  const std::string init = read_file(shared_directory({}) / "emulated-host/init");
  replace_file(tree / "peer-init",
               init.substr(0, init.rfind("RAMET_HOME=")) +
                   "busybox cp /overlay /store\nbusybox xargs -0 busybox env < /arguments\n",
               0755);

  const fs::path image = build_image(config);
  cli::pack_emulated_host(config, image, directory.path());
  const auto unused = make_socket_pair();
  Program emulator{
      cli::emulator_arguments(config, image, directory.path(), {node.guest.root_disk}, unused.first.get())};
  *std::next(std::ranges::find(emulator.argv, "-append")) += " rdinit=/peer-init";
  emulator.inherited = {unused.first.get()};
  return emulator.run();
}

}  // namespace

std::string run_on_qemu(const Config& config, const std::string& script) {
  std::ofstream(PrivateNetwork::web_root() / "peer.sh") << script << "\npoweroff --force --force\n";
  const NodeSettings node = complete_settings(config);
  if (needs_emulation(config, probe_kvm(node.kvm_device))) {
    return run_in_emulated_host(config, node);
  }
  const TemporaryDirectory directory;
  make_overlay(directory / "overlay", node.guest.root_disk, fs::file_size(node.guest.root_disk));
  return Program{guest_arguments(node, directory / "overlay", "")}.run();
}

}  // namespace ramet::testing
