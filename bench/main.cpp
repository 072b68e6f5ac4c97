#include <unistd.h>

#include <iostream>

#include "linux_host.h"
#include "ramet/node/host.h"

namespace ramet::testing {
namespace {

struct Benchmark {
  const char* name;
  void (*measure)(const Report&);
  bool needs_kvm;
};

constexpr std::array kBenchmarks = {
    Benchmark{"fork", measure_forks, true},          Benchmark{"start", measure_starts, true},
    Benchmark{"wake", measure_wakes, true},          Benchmark{"growth", measure_growth, true},
    Benchmark{"lifecycle", measure_lifecycle, true}, Benchmark{"spec", measure_specs, false},
    Benchmark{"next", measure_next, false},          Benchmark{"debian", measure_debian, false},
    Benchmark{"used", measure_used, false},          Benchmark{"io", measure_io, false},
    Benchmark{"migrate", measure_migration, true},   Benchmark{"cluster", measure_cluster, false},
    Benchmark{"console", measure_console, false},    Benchmark{"files", measure_files, false},
    Benchmark{"images", measure_images, false},      Benchmark{"e2b", measure_e2b, false},
    Benchmark{"bucket", measure_bucket, true}};

int run(Words arguments) {
  raise_open_files_limit();
  if (arguments.size() == 2 && arguments[0] == kInsideFlag) {
    measure_inside(arguments[1]);
    return EXIT_SUCCESS;
  }
  const Report report(std::erase(arguments, "--json") > 0);
  const bool all = arguments.empty();
  std::vector<Benchmark> chosen;
  std::string names;
  for (const Benchmark& each : kBenchmarks) {
    names += concat("[", each.name, "] ");
    if (all || std::erase(arguments, each.name) > 0) {
      chosen.push_back(each);
    }
  }
  if (!arguments.empty()) {
    std::cerr << "usage: scripts/bench " << names << "[--json], or scripts/bench features\n";
    return 2;
  }

  const KvmSupport kvm = probe_kvm("/dev/kvm");
  int status = EXIT_SUCCESS;
  for (const Benchmark& each : chosen) {
    if (each.needs_kvm && kvm.kind == KvmSupport::Kind::kNone) {
      std::cerr << "`" << each.name << "` can't be timed here: " << kvm.finding << "\n";
      status = EXIT_FAILURE;
      continue;
    }
    // In a process of its own, since some leave the host's network for good.
    const pid_t child = check(::fork(), "fork");
    if (child == 0) {
      each.measure(report);
      return EXIT_SUCCESS;
    }
    if (wait_for_process(child) != 0) {
      std::cerr << "`" << each.name << "` has failed\n";
      status = EXIT_FAILURE;
    }
  }
  return status;
}

}  // namespace
}  // namespace ramet::testing

int main(int argc, char** argv) {
  try {
    return ramet::testing::run({argv + 1, argv + argc});
  } catch (...) {
    std::cerr << ramet::current_failure().message << "\n";
    return EXIT_FAILURE;
  }
}
