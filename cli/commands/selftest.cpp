// `ramet selftest`.
#include <algorithm>
#include <csignal>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <thread>

#include "ramet/actors/host/system/memory.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/scratch_node.h"
#include "ramet/node/host.h"
#include "ramet/node/kernel_tuning.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Millis = std::chrono::duration<double, std::milli>;

constexpr const char* kProbe = "/usr/local/bin/ramet-probe";
constexpr int kGenerations = 3;
constexpr int kSuspensions = 3;
constexpr std::chrono::seconds kClockWatch{3};

// A clock that was just set is this close to the host's.
constexpr std::chrono::milliseconds kClockTolerance{250};

volatile std::sig_atomic_t is_interrupted = 0;

// What the probe has said, and between which times of the host.
struct Reading {
  Json probe;
  int64_t asked_unix_nanos;
  int64_t answered_unix_nanos;
};

class SelfTest {
 public:
  explicit SelfTest(const ScratchNode& node) : node_(node) {}

  // Each returns what it has measured, or throws.
  std::string boot() {
    const std::string cpus = std::to_string(std::clamp(std::thread::hardware_concurrency(), 1U, 4U));
    const Millis booting = time([&] { vm_ = first_line(ramet({"create", "--cpus", cpus})); });
    std::string second;
    const Millis creating = time([&] { second = first_line(ramet({"create", "--cpus", cpus})); });
    ramet({"rm", second});
    return concat("Debian booted with ", cpus, cpus == "1" ? " vCPU in " : " vCPUs in ", shown(booting),
                  ", and a second VM took ", shown(creating));
  }

  std::string load() {
    ramet({"cp", sibling_program("ramet-probe"), concat(vm_, ":", kProbe)});
    const std::string vectors = probe(vm_, "start").probe.at("vectors");
    return concat("every vCPU writes and checks its ", vectors, " registers, memory and disk");
  }

  // Each generation is a fork of the last, and every parent runs on.
  std::string forks() {
    Millis longest_pause{};
    Millis longest{};
    for (int generation = 0; generation < kGenerations; ++generation) {
      Json made;
      longest = std::max(longest, time([&] { made = Json::parse(ramet({"fork", vm_, "--json"})); }));
      longest_pause = std::max<Millis>(longest_pause, std::chrono::nanoseconds(made.at("pause_nanos")));
      const std::string parent = std::exchange(vm_, made.at("forks").at(0).at("id"));
      probe(vm_, "check");
      probe(parent, "check");
      ramet({"rm", parent});
    }
    return concat(kGenerations, " generations lost nothing; the longest pause was ", shown(longest_pause),
                  ", and the longest fork ", shown(longest));
  }

  std::string suspensions() {
    Millis suspending{};
    Millis waking{};
    for (int count = 0; count < kSuspensions; ++count) {
      suspending = std::max(suspending, time([&] { ramet({"suspend", vm_}); }));
      waking = std::max(waking, time([&] { ramet({"resume", vm_}); }));
      probe(vm_, "check");
    }
    return concat(kSuspensions, " lost nothing; the longest took ", shown(suspending),
                  ", and the longest wake ", shown(waking));
  }

  // While a VM runs, its monotonic clock keeps the host's pace. While it is suspended, that stands still.
  std::string clocks() {
    const Reading first = probe(vm_, "check");
    std::this_thread::sleep_for(kClockWatch);
    const Reading second = probe(vm_, "check");
    require_within("running", steady_time(first, second), second.asked_unix_nanos - first.answered_unix_nanos,
                   second.answered_unix_nanos - first.asked_unix_nanos);
    ramet({"suspend", vm_});
    std::this_thread::sleep_for(kClockWatch);
    const Reading third = probe(vm_, "check");
    require_within(
        "suspended", steady_time(second, third), 0,
        third.answered_unix_nanos - second.asked_unix_nanos - std::chrono::nanoseconds(kClockWatch).count());
    return "the wall clock is the host's, and the monotonic one neither jumps nor goes back";
  }

 private:
  static std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

  static std::string shown(Millis time) {
    return time.count() < 1000 ? concat(std::fixed, std::setprecision(1), time.count(), " ms")
                               : concat(std::fixed, std::setprecision(1), time.count() / 1000, " s");
  }

  static Millis time(const std::function<void()>& action) {
    const auto start = Clock::now();
    action();
    return Clock::now() - start;
  }

  static int64_t steady_time(const Reading& earlier, const Reading& later) {
    return later.probe.at("steady_nanos").get<int64_t>() - earlier.probe.at("steady_nanos").get<int64_t>();
  }

  static void require_within(const char* what, int64_t nanos, int64_t least, int64_t most) {
    if (const std::chrono::nanoseconds error(
            std::abs(nanos - std::clamp(nanos, least, std::max(least, most))));
        error > kClockTolerance) {
      fail(ErrorCode::GUEST_FAILED, "the clock of a ", what, " guest is wrong by ", shown(error));
    }
  }

  std::string ramet(ScratchNode::Words arguments) const {
    if (is_interrupted != 0) {
      fail(ErrorCode::UNAVAILABLE, "interrupted");
    }
    return node_.ramet(std::move(arguments));
  }

  Reading probe(const std::string& vm, const char* command) const {
    const int64_t asked = unix_nanos_now();
    const std::string answer = ramet({"exec", "--timeout", "10m", vm, "--", kProbe, command});
    Reading reading{Json::parse(answer), asked, unix_nanos_now()};
    require_within("running", reading.probe.at("unix_nanos"), asked, reading.answered_unix_nanos);
    return reading;
  }

  const ScratchNode& node_;
  std::string vm_;
};

// Else the emulated host would pass in the place of the KVM that another user's node runs on.
void require_access_to_kvm(const Config& config) {
  const KvmSupport kvm = probe_kvm(config.node.kvm_device);
  if (config.mode == HostMode::kAuto && kvm.kind == KvmSupport::Kind::kNone &&
      fs::exists(config.node.kvm_device)) {
    fail(ErrorCode::PERMISSION_DENIED, kvm.finding, "; ", kvm.advice);
  }
}

// It has no name, address or serial number, so it can go into a public report.
Json describe_host(const Config& config, const std::string& kind) {
  const KernelFacts kernel = KernelFacts::read();
  return {{"ramet", RAMET_VERSION},
          {"runs_on", kind},
          {"kernel", kernel.release},
          {"cpu", kernel.cpu_name},
          {"cpus", std::to_string(std::thread::hardware_concurrency())},
          {"memory", format_bytes(read_host_memory().total_bytes)},
          {"clock_source", kernel.clock_source},
          {"huge_pages", kernel.huge_pages},
          {"guest_cpu", name_of(config.node.guest_cpu)},
          {"jail", config.node.jail.enabled ? "on" : "off"}};
}

int selftest(const fs::path& home, fs::path config_file, const fs::path& directory, Format format) {
  Config config = load_config(home, config_file);
  if (config_file.empty() && fs::exists(home / "ramet.toml")) {
    config_file = home / "ramet.toml";
  }
  // The scratch node is in no cluster, but its guests are to get what the real node's do.
  config.node.guest_cpu = config.node.cpu_kind();
  // The command that runs is ended by the same signal, and the scratch node is then cleared away.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    std::signal(number, [](int /*number*/) { is_interrupted = 1; });
  }

  const ScratchNode node(directory, config_file, name_of(config.node.guest_cpu));
  SelfTest test(node);
  std::string kind = "nothing";
  const std::vector<std::pair<const char*, std::function<std::string()>>> steps = {
      {"node",
       [&] {
         require_access_to_kvm(config);
         return "a scratch node is up, on " + (kind = node.up());
       }},
      {"boot", [&] { return test.boot(); }},
      {"load", [&] { return test.load(); }},
      {"forks", [&] { return test.forks(); }},
      {"suspensions", [&] { return test.suspensions(); }},
      {"clocks", [&] { return test.clocks(); }}};

  Json results = Json::array();
  bool has_failed = false;
  for (const auto& [name, step] : steps) {
    std::string status = has_failed ? "skipped" : "pass";
    std::string finding;
    try {
      finding = has_failed ? "it needs the step that has failed" : step();
    } catch (...) {
      if (is_interrupted != 0) {
        say("interrupted; the scratch node is being cleared away");
        return EXIT_FAILURE;
      }
      has_failed = true;
      status = "fail";
      finding = current_failure().message;
    }
    results.push_back({{"name", name}, {"status", status}, {"finding", finding}});
    if (format == Format::kText) {
      std::cout << std::left << std::setw(9) << status << std::setw(13) << name << finding << "\n"
                << std::flush;
    }
  }

  if (const std::string lines = has_failed ? node.last_log_lines() : ""; !lines.empty()) {
    say("the scratch node's log ends:" + lines);
  }
  if (!has_failed && needs_emulation(config, probe_kvm(config.node.kvm_device))) {
    say("the guests ran in the emulated host, so this says nothing of this host's own KVM and CPU");
  }
  const Json host = describe_host(config, kind);
  if (format == Format::kJson) {
    print({{"checks", results}, {"host", host}});
  } else {
    std::cout << "\n";
    for (const auto& [key, value] : host.items()) {
      std::cout << std::left << std::setw(14) << key << printable(value.get<std::string>()) << "\n";
    }
  }
  return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace

void add_selftest(Parser& parser) {
  auto& config = parser.hold<std::string>();
  auto& directory = parser.hold<std::string>();
  parser.add("selftest", "Boot, fork and suspend a busy guest in a scratch home, to prove this host")
      .text("--config", "FILE", config, kConfigHelp)
      .text("--directory", "DIR", directory,
            "Where the scratch home goes, which takes 2 GiB (default: /var/tmp)")
      .runs([&] {
        return selftest(parser.target().home, config, directory.empty() ? "/var/tmp" : directory,
                        parser.format());
      });
}

}  // namespace ramet::cli
