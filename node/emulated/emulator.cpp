#include "ramet/node/emulated/emulator.h"

#include <arpa/inet.h>
#include <unistd.h>

#include "ramet/actors/host/system/program.h"
#include "ramet/node/host.h"
#include "ramet/schema/error.h"

namespace ramet {
namespace {

// One emulated CPU: with two, kernels crash. With XSAVE, or as `max`, it hangs or is slower.
constexpr const char* kCpu = "qemu64,+svm,+npt,+ssse3,+sse4.1,+sse4.2,+popcnt";

// In QEMU's options, a comma is written twice.
std::string option_value(const fs::path& path) {
  std::string escaped;
  for (const char letter : path.string()) {
    escaped.append(letter == ',' ? 2 : 1, letter);
  }
  return escaped;
}

std::string forward_cluster_port(const ClusterSettings& cluster) {
  if (!cluster.listen) {
    return "";
  }
  if (cluster.listen->binary.ss_family != AF_INET) {
    fail(ErrorCode::INVALID_ARGUMENT, "in the emulated host, cluster.listen must be an IPv4 address");
  }
  return concat(
      ",hostfwd=tcp:", ::inet_ntoa(reinterpret_cast<const sockaddr_in&>(cluster.listen->binary).sin_addr),
      ":", cluster.listen->port(), "-:", kInnerClusterPort);
}

}  // namespace

std::vector<std::string> plugin_arguments(const Config& config) {
  const fs::path plugin = shared_directory(config).parent_path().parent_path() / "lib/ramet/qemu-plugin.so";
  const std::string option = "file=" + option_value(plugin);
  const File commands = make_memory_file("monitor");
  commands.write_at(0, bytes_of(std::string_view("quit\n")));
  const File errors = make_memory_file("errors");
  Program trial{{kQemu, "-nodefaults", "-no-user-config", "-machine", "none", "-accel", "tcg", "-display",
                 "none", "-monitor", "stdio", "-plugin", option}};
  trial.input = commands.get();
  trial.errors = errors.get();
  if (wait_for_process(trial.start()) != 0) {
    const std::string said = errors.read_all();
    fail(ErrorCode::INVALID_ARGUMENT, "on a busy machine a guest may hang, since QEMU can't load ",
         plugin.string(), " (", said.substr(0, said.find('\n')), ")");
  }
  return {"-plugin", option};
}

void pack_emulated_host(const Config& config, const fs::path& image, const fs::path& directory) {
  Program packer{{shared_directory(config) / "emulated-host/build", directory, image / "kit",
                  std::to_string(config.emulated_store_bytes)}};
  packer.errors = STDERR_FILENO;
  std::ignore = packer.run();
}

std::vector<std::string> emulator_arguments(const Config& config, const fs::path& image,
                                            const fs::path& directory,
                                            const std::vector<fs::path>& root_disks, int socket) {
  const std::vector<std::pair<std::string, std::string>> options = {
      {"-machine", "q35"},
      {"-accel", "tcg"},
      {"-smp", "1"},
      {"-cpu", kCpu},
      {"-m", concat(config.emulated_memory_bytes / kMiB, "M")},
      {"-display", "none"},
      {"-serial", "stdio"},
      {"-kernel", image / "vmlinuz"},
      {"-initrd", directory / "initramfs"},
      {"-append", concat("console=ttyS0 quiet panic=-1 no_timer_check ", kEmulationArguments)},
      {"-drive", "if=virtio,format=raw,discard=unmap,file=" + option_value(directory / "store.ext4")},
      {"-device", "virtio-rng-pci"},
      // config/emulated-host/prepare has the same addresses, and no guest can reach them.
      {"-netdev",
       "user,id=net,net=198.19.254.0/24,ipv6-net=fd72:616d:6575::/64" + forward_cluster_port(config.cluster)},
      {"-device", "virtio-net-pci,netdev=net,romfile="},
      {"-device", "virtio-serial-pci,max_ports=2"},
      {"-chardev", concat("socket,id=node,fd=", socket)},
      {"-device", "virtserialport,chardev=node"}};
  std::vector<std::string> arguments = {kQemu, "-nodefaults", "-no-user-config", "-no-reboot"};
  for (const auto& [name, value] : options) {
    arguments.insert(arguments.end(), {name, value});
  }
  for (const fs::path& root_disk : root_disks) {
    arguments.insert(arguments.end(),
                     {"-drive", "if=virtio,format=raw,readonly=on,file=" + option_value(root_disk)});
  }
  return arguments;
}

}  // namespace ramet
