// `ramet doctor`.
#include <unistd.h>

#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ramet/actors/host/system/memory.h"
#include "ramet/actors/host/system/program.h"
#include "ramet/actors/host/system/vmm_process.h"
#include "ramet/api/git/git_jail.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/node/emulated/emulator.h"
#include "ramet/node/host.h"
#include "ramet/node/kernel_tuning.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

constexpr const char* kOk = "ok";
constexpr const char* kNote = "note";
constexpr const char* kProblem = "problem";

struct Finding {
  std::string name;
  const char* status;
  std::string finding;
  std::string advice{};
};

Finding check_kvm(const Config& config, const KvmSupport& kvm) {
  if (kvm.kind == KvmSupport::Kind::kHardware) {
    return {"kvm", kOk, kvm.finding};
  }
  const bool demanded = config.mode == HostMode::kKvm && kvm.kind == KvmSupport::Kind::kNone;
  return {"kvm", demanded ? kProblem : kNote, kvm.finding, "for full speed, " + kvm.advice};
}

Finding check_emulation(const Config& config) {
  if (find_program(kQemu).empty()) {
    return {"emulation", kProblem, concat("the node needs the emulated host, and there is no ", kQemu),
            "install qemu-system-x86"};
  }
  try {
    std::ignore = plugin_arguments(config);
  } catch (...) {
    return {"emulation", kNote,
            "`ramet up` runs the node in the emulated host, but " + current_failure().message,
            "install all of Ramet, and the qemu-system-x86 of Debian 12 or 13"};
  }
  return {"emulation", kNote,
          "`ramet up` runs the node in the emulated host: every command works, many times slower"};
}

Finding check_image_tools() {
  std::string missing;
  for (const char* tool : {"mmdebstrap", "mke2fs", "cpio", "xz", "flock"}) {
    missing += find_program(tool).empty() ? concat(" ", tool) : "";
  }
  if (::geteuid() != 0 && find_program("newuidmap").empty()) {
    missing += " newuidmap";
  }
  if (!missing.empty()) {
    return {"image", kProblem, "building the guest image needs:" + missing, "run scripts/install-packages"};
  }
  return {"image", kOk, "the tools that build the guest image are there"};
}

std::vector<Finding> check_image_ages(const Config& config) {
  constexpr std::chrono::days kStale{14};
  std::vector<Finding> findings;
  for (const Config& each : configs_of_recipes(config)) {
    if (const auto age = age_of_image(each); age && *age >= kStale) {
      findings.push_back(
          {"updates", kNote,
           concat("the image ", each.image, " is stale: it lacks the security updates of the last ",
                  age->count(), " days"),
           "run `ramet image renew`, and restart the node"});
    }
  }
  return findings;
}

Finding check_disk(api::NodeInfo::Reader node) {
  const std::string finding =
      concat(format_bytes(node.getFreeDiskBytes()), " is free for the store, and the floor is ",
             format_bytes(node.getDiskFloorBytes()));
  if (node.getFreeDiskBytes() < node.getDiskFloorBytes() + kMiB) {
    return {"disk", kProblem, finding + ", so guests' writes wait",
            "delete VMs, snapshots or repositories, or lower storage.floor"};
  }
  return {"disk", kOk, finding};
}

Finding check_bucket(api::NodeInfo::Reader node) {
  constexpr std::chrono::minutes kLongLag{10};
  const auto bucket = node.getBucket();
  if (!node.hasBucket()) {
    return {"bucket", kNote,
            "there is none, so the node's VMs, snapshots and repositories are only on its disk",
            "to have them outlive it, set bucket.url"};
  }
  const std::string finding = concat(view(bucket.getUrl()), ": ", describe_lag(bucket));
  if (bucket.getProblem().size() > 0) {
    return {"bucket", kProblem, finding, bucket.getProblem()};
  }
  const bool lags = std::chrono::nanoseconds(bucket.getLagNanos()) > kLongLag;
  return {"bucket", lags ? kNote : kOk, finding,
          lags ? "the link may be too slow for what the VMs write; raise bucket.checkpoint_interval" : ""};
}

std::vector<Finding> check_kernel() {
  const KernelFacts kernel = KernelFacts::read();
  std::vector<Finding> findings;
  for (const Tuning& tuning : tuning_for(kernel)) {
    findings.push_back({tuning.name, tuning.is_required ? kProblem : kNote, tuning.finding, tuning.advice});
  }
  if (findings.empty()) {
    findings.push_back({"kernel", kOk, concat("Linux ", kernel.release, " needs no tuning")});
  }
  return findings;
}

Finding check_memory(const Config& config) {
  const HostMemory host = read_host_memory();
  const std::string finding =
      concat(format_bytes(host.available_bytes), " of ", format_bytes(host.total_bytes), " available");
  if (host.available_bytes < config.node.admission.memory_floor_bytes) {
    return {"memory", kProblem, finding, "free some, or lower admission.memory_floor"};
  }
  return {"memory", kOk, finding};
}

// Starts the real VMM as the node would, which enters its jail and makes a vCPU.
void try_vmm(const Config& config, saved::CpuKind cpu) {
  NodeSettings settings = config.node;
  settings.vmm_program = vmm_program(config);
  const File last_words = make_memory_file("last-words");
  const auto task = VmmTask::build([&](auto root) { root.setTryBoot(cpu); });
  wait_for_process(start_vmm(settings, JailUser::of(settings.jail), task, last_words));
  require_passed_trial(last_words);
}

void try_git_jail(const fs::path& home) {
  Program git{jail_options({}, home)};
  git.argv.insert(git.argv.begin(), "bwrap");
  git.argv.insert(git.argv.end(), {"--", "git", "--version"});
  const File errors = make_memory_file("errors");
  git.errors = errors.get();
  if (wait_for_process(git.start()) != 0) {
    const std::string said = errors.read_all();
    fail(ErrorCode::INTERNAL, printable(said.substr(0, said.find('\n'))));
  }
}

Finding check_cpu(Config config) {
  config.node.jail.enabled = false;
  try {
    try_vmm(config, config.node.cpu_kind());
  } catch (...) {
    return {"cpu", kProblem, current_failure().message, "see guest.cpu in the configuration"};
  }
  const bool is_own = config.node.cpu_kind() == saved::CpuKind::HOST;
  return {"cpu", kOk,
          is_own ? "guests get this host's CPU, and can move only to hosts that have all its features"
                 : "guests get a baseline CPU, and can move to other hosts of this vendor and level"};
}

Finding check_emulated_cpu(const Config& config) {
  const saved::CpuKind kind = config.node.cpu_kind();
  const bool asks_for_more = kind == saved::CpuKind::V3 || kind == saved::CpuKind::V4;
  return {"cpu", asks_for_more ? kProblem : kNote,
          "guests get the emulated host's CPU, which is an AMD of the level x86-64-v2, without AES",
          asks_for_more ? concat("guest.cpu asks for ", name_of(kind), "; leave it out here") : ""};
}

Finding check_jail(Config config, bool enabled, bool on_kvm) {
  if (!enabled) {
    return {"jail", kNote, "VMMs are not jailed, and have the node's rights", "set jail.enabled = true"};
  }
  if (find_program("bwrap").empty()) {
    return {"jail", kProblem, "git runs in bubblewrap, and there is no bwrap", "install bubblewrap"};
  }
  try {
    config.node.jail.enabled = true;
    if (on_kvm) {
      try_vmm(config, saved::CpuKind::HOST);
      try_git_jail(config.node.home);
    }
  } catch (...) {
    return {"jail", kProblem, "the jail can't be entered: " + current_failure().message,
            KernelFacts::read().restricts_user_namespaces
                ? concat("AppArmor restricts user namespaces; install the profile ",
                         (shared_directory(config) / "ramet.apparmor").string(), ", as it says")
                : "allow user namespaces (the sysctl user.max_user_namespaces, or the container's profile)"};
  }
  return {"jail", kOk, "VMMs run unprivileged, in their fork tree's namespaces, under a seccomp allow-list"};
}

Finding check_caps(api::NodeInfo::Reader node) {
  if (node.getCgroup().size() == 0) {
    return {"caps", kNote, "CPU and memory are not capped, since the node has no cgroup v2 of its own",
            "run it in a systemd unit with Delegate=yes, or set jail.cgroup"};
  }
  return {"caps", kOk,
          concat("CPU is capped for each VM and memory for each fork tree, in ", view(node.getCgroup()),
                 "; processes: ", node.getCappedProcesses(),
                 "; memory: ", format_bytes(node.getMemoryCapBytes()))};
}

// A running node says what is in force, whatever the configuration says now.
std::vector<Finding> check_node(const Target& target, const Config& config, bool on_kvm) {
  try {
    auto io = kj::setupAsyncIo();
    Client client(io, target);
    auto asked = io.provider->getTimer().timeoutAfter(10 * kj::SECONDS,
                                                      client.node().infoRequest().send().dropPipeline());
    const auto response = asked.wait(io.waitScope);
    const auto info = response.getInfo();
    return {check_jail(config, info.getJailed(), on_kvm),
            check_caps(info),
            check_disk(info),
            check_bucket(info),
            {"node", kOk,
             concat(view(info.getId()), " is up (", view(info.getHost()), "); VMs running: ",
                    info.getRunningVms(), "; stored: ", format_bytes(info.getStoredBytes()))}};
  } catch (...) {
    return {check_jail(config, config.node.jail.enabled, on_kvm), {"node", kNote, current_failure().message}};
  }
}

std::vector<Finding> examine(const Target& target, const fs::path& config_file) {
  std::vector<Finding> findings;
  Config config;
  try {
    config = load_config(target.home, config_file);
  } catch (...) {
    findings.push_back({"config", kProblem, current_failure().message});
  }
  const KvmSupport kvm = probe_kvm(config.node.kvm_device);
  findings.push_back(check_kvm(config, kvm));
  try {
    require_own_store(config, kvm);
    std::ranges::copy(check_image_ages(config), std::back_inserter(findings));
  } catch (...) {
    findings.push_back({"start", kProblem, current_failure().message});
  }
  const bool emulated = config.mode != HostMode::kKvm && needs_emulation(config, kvm);
  const bool on_kvm = !emulated && kvm.kind != KvmSupport::Kind::kNone;
  std::ranges::copy(emulated ? std::vector{check_emulation(config)} : check_kernel(),
                    std::back_inserter(findings));
  if (on_kvm || emulated) {
    findings.push_back(emulated ? check_emulated_cpu(config) : check_cpu(config));
  }
  if (emulated || !config.image.empty()) {
    findings.push_back(check_image_tools());
  }
  findings.push_back(check_memory(config));
  std::ranges::copy(check_node(target, config, on_kvm), std::back_inserter(findings));
  return findings;
}

int doctor(const Target& target, const fs::path& config_file, Format format) {
  bool healthy = true;
  auto array = nlohmann::ordered_json::array();
  for (const Finding& item : examine(target, config_file)) {
    healthy &= item.status != kProblem;
    array.push_back(
        {{"name", item.name}, {"status", item.status}, {"finding", item.finding}, {"advice", item.advice}});
    if (format == Format::kText) {
      std::cout << std::left << std::setw(9) << item.status << std::setw(12) << item.name << item.finding
                << "\n"
                << (item.advice.empty() ? "" : concat(std::string(21, ' '), item.advice, "\n"));
    }
  }
  if (format == Format::kJson) {
    print(array);
  }
  return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

void add_doctor(Parser& parser) {
  auto& config = parser.hold<std::string>();
  parser.add("doctor", "Say what this host offers, and what to do about it")
      .text("--config", "FILE", config, kConfigHelp)
      .runs([&] { return doctor(parser.target(), config, parser.format()); });
}

}  // namespace ramet::cli
