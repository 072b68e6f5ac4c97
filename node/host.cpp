#include "ramet/node/host.h"

#include <unistd.h>

#include <fstream>
#include <iterator>
#include <system_error>

#include "ramet/actors/host/system/program.h"
#include "ramet/api/client/client.h"
#include "ramet/schema/error.h"

namespace ramet {
namespace {

// A panic reboots the guest. There is no PCI bus, keyboard or terminal. The TSC and kvmclock are saved
// microseconds apart, for which the watchdog would give the TSC up.
constexpr const char* kKernelArguments =
    "console=ttyS0 panic=-1 pci=off initcall_blacklist=pci_arch_init i8042.noaux i8042.nokbd no_timer_check "
    "tsc=nowatchdog net.ifnames=0 systemd.show_status=error TERM=dumb";

bool has_virtualization_flag() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  return std::any_of(std::istream_iterator<std::string>(cpuinfo), {},
                     [](const std::string& word) { return word == "vmx" || word == "svm"; });
}

fs::path cache_directory(const Config& config) {
  if (const std::string cache = environment("XDG_CACHE_HOME"); !cache.empty()) {
    return fs::absolute(cache) / "ramet";
  }
  const std::string home = environment("HOME");
  return home.empty() ? config.node.home / "cache" : fs::path(home) / ".cache/ramet";
}

std::string name_of_image(const fs::path& recipe) {
  return (recipe / "").lexically_normal().parent_path().filename();
}

}  // namespace

KvmSupport probe_kvm(const fs::path& device) {
  constexpr const char* kEnable =
      "turn on VT-x or AMD-V in the firmware, or nested virtualization if this is a VM, and load kvm_intel "
      "or kvm_amd";
  const File kvm(::open(device.c_str(), O_RDWR | O_CLOEXEC));
  if (!kvm) {
    const int error = errno;
    return {KvmSupport::Kind::kNone,
            concat("cannot open ", device.string(), ": ", std::generic_category().message(error)),
            error == EACCES ? "join its group (`sudo adduser $USER kvm`) and log in again" : kEnable};
  }
  if (!has_virtualization_flag()) {
    return {
        KvmSupport::Kind::kSoftware,
        concat(device.string(), " is a software KVM, which can't run Linux: the CPU has no vmx or svm flag"),
        kEnable};
  }
  return {KvmSupport::Kind::kHardware, concat(device.string(), " is hardware KVM"), ""};
}

bool needs_emulation(const Config& config, const KvmSupport& kvm) {
  if (config.mode == HostMode::kKvm && kvm.kind == KvmSupport::Kind::kNone) {
    fail(ErrorCode::INVALID_ARGUMENT, "host.mode is \"kvm\", but ", kvm.finding, "; ", kvm.advice);
  }
  return config.mode == HostMode::kEmulated ||
         (config.mode == HostMode::kAuto && kvm.kind != KvmSupport::Kind::kHardware);
}

void require_own_store(const Config& config, const KvmSupport& kvm) {
  const fs::path on_kvm = config.node.home / "catalog";
  const fs::path emulated = config.node.home / "emulated-host/store.ext4";
  if (config.mode != HostMode::kAuto) {
    return;
  }
  if (needs_emulation(config, kvm) && fs::exists(on_kvm)) {
    fail(ErrorCode::WRONG_STATE, "this node's VMs are in ", config.node.home, " and need KVM, but ",
         kvm.finding, "; ", kvm.advice, ", or set host.mode = \"emulated\" to use another store");
  }
  if (!needs_emulation(config, kvm) && fs::exists(emulated) && !fs::exists(on_kvm)) {
    fail(ErrorCode::WRONG_STATE, "this node's VMs are in the emulated host's store, ", emulated,
         "; set host.mode = \"emulated\" to reach them, or \"kvm\" to begin an empty store");
  }
}

fs::path own_program() {
  return fs::read_symlink("/proc/self/exe");
}

fs::path sibling_program(const char* name) {
  return own_program().parent_path() / name;
}

fs::path ramet_program(const Config& config, const char* name) {
  return config.programs.empty() ? sibling_program(name) : config.programs / name;
}

fs::path shared_directory(const Config& config) {
  return ramet_program(config, "ramet").parent_path().parent_path() / "share/ramet";
}

fs::path vmm_program(const Config& config) {
  return config.node.vmm_program.empty() ? ramet_program(config, "ramet-vmm") : config.node.vmm_program;
}

fs::path find_program(const std::string& name) {
  std::istringstream directories(environment("PATH") + ":/usr/sbin:/sbin");
  for (std::string directory; std::getline(directories, directory, ':');) {
    if (fs::path candidate = fs::path(directory) / name; ::access(candidate.c_str(), X_OK) == 0) {
      return candidate;
    }
  }
  return {};
}

namespace {

// Returns the line that config/images/build prints in this mode.
std::string run_image_builder(const Config& config, const char* mode) {
  // The emulated host needs an image's kernel even if the guest doesn't.
  const fs::path recipe =
      shared_directory(config) / "images" / (config.image.empty() ? Config().image : config.image);
  if (!fs::exists(recipe / "packages")) {
    fail(ErrorCode::INVALID_ARGUMENT, "guest.image or guest.other_images names no recipe: there is no ",
         (recipe / "packages").string());
  }
  Program builder{{shared_directory(config) / "images/build", recipe, cache_directory(config) / "images",
                   ramet_program(config, "ramet-agent"), config.mirror, config.security_mirror, mode}};
  builder.errors = STDERR_FILENO;
  try {
    const std::string line = builder.run();
    return line.substr(0, line.find_last_of('\n'));
  } catch (...) {
    fail(ErrorCode::INTERNAL,
         "cannot build the guest image; the lines above say why, and `ramet doctor` may help");
  }
}

bool is_built_already(const fs::path& image) {
  return image.is_absolute() && fs::exists(image / "vmlinuz");
}

}  // namespace

fs::path build_image(const Config& config) {
  return run_image_builder(config, "keep");
}

std::vector<Config> configs_of_recipes(const Config& config) {
  std::vector<Config> configs(config.image.empty() ? 0 : 1, config);
  for (const std::string& other : config.other_images) {
    if (!is_built_already(other)) {
      configs.emplace_back(config).image = other;
    }
  }
  return configs;
}

void renew_image(const Config& config) {
  run_image_builder(config, "renew");
}

std::optional<std::chrono::days> age_of_image(const Config& config) {
  const fs::path directory = run_image_builder(config, "find");
  if (directory.empty()) {
    return std::nullopt;
  }
  return std::chrono::floor<std::chrono::days>(fs::file_time_type::clock::now() -
                                               fs::last_write_time(directory / "root.ext4"));
}

NodeSettings complete_settings(const Config& config) {
  NodeSettings settings = config.node;
  settings.vmm_program = vmm_program(config);
  for (const std::string& other : config.other_images) {
    Config wanted = config;
    wanted.image = other;
    if (!settings.other_images
             .emplace(name_of_image(other), is_built_already(other) ? fs::path(other) : build_image(wanted))
             .second) {
      fail(ErrorCode::INVALID_ARGUMENT, "two of guest.other_images have the name ", name_of_image(other));
    }
  }
  if (config.image.empty()) {
    return settings;
  }
  settings.image_name = settings.image_name.empty() ? name_of_image(config.image) : settings.image_name;
  const fs::path image = build_image(config);
  GuestSettings& guest = settings.guest;
  guest.kernel = guest.kernel.empty() ? image / "vmlinuz" : guest.kernel;
  guest.initramfs = guest.initramfs.empty() ? image / "initramfs" : guest.initramfs;
  guest.root_disk = guest.root_disk.empty() ? image / "root.ext4" : guest.root_disk;
  guest.command_line = concat(kKernelArguments, " ", guest.command_line);
  return settings;
}

}  // namespace ramet
