#include <fstream>

#include "linux_host.h"
#include "qemu_debian.h"
#include "ramet/node/emulated/emulator.h"
#include "ramet/node/host.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {
namespace {

// The addresses are those that the image sets.
Words guest_arguments(const NodeSettings& node, const fs::path& overlay,
                      const std::string& kernel_arguments) {
  const std::string fetch_and_run = "/bin/bash -c 'curl -s http://11.0.0.1/peer.sh | bash &> /dev/ttyS0'";
  return {kQemu,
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

}  // namespace

std::string run_on_qemu(const Config& config, const std::string& script) {
  std::ofstream(PrivateNetwork::web_root() / "peer.sh") << script << "\npoweroff --force --force\n";
  NodeSettings node = complete_settings(config);
  if (needs_emulation(config, probe_kvm(node.kvm_device))) {
    node.guest = {"/guest-kernel", "/guest-initramfs", {}, {}, {}};
    return run_in_emulated_host(config, guest_arguments(node, "/store/overlay", kEmulationArguments));
  }
  const TemporaryDirectory directory;
  make_overlay(directory / "overlay", node.guest.root_disk, fs::file_size(node.guest.root_disk));
  return Program{guest_arguments(node, directory / "overlay", "")}.run();
}

}  // namespace ramet::testing
