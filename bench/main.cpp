#include <iostream>

#include "ramet/cli/host.h"
#include "report.h"

namespace ramet::testing {
namespace {

int run(const Words& arguments) {
  const auto given = [&](const char* word) { return std::count(arguments.begin(), arguments.end(), word); };
  const auto named = given("fork") + given("lifecycle") + given("io") + given("spec") + given("cluster") +
                     given("migrate") + given("console");
  if (named + given("--json") != std::ssize(arguments)) {
    std::cerr
        << "usage: scripts/bench [fork] [lifecycle] [spec] [io] [migrate] [cluster] [console] [--json], or "
           "scripts/bench features\n";
    return 2;
  }
  const bool all = named == 0;
  const Report report(given("--json") > 0);
  const KvmSupport kvm = probe_kvm("/dev/kvm");
  const bool has_kvm = kvm.kind != KvmSupport::Kind::kNone;
  if (!has_kvm) {
    std::cerr << "the host's side can't be timed here: " << kvm.finding << "\n";
  }
  if (has_kvm && (all || given("lifecycle") > 0)) {
    measure_lifecycle(report);
  }
  if (all || given("fork") > 0) {
    if (has_kvm) {
      measure_forks(report);
    }
    measure_idle_debian(report);
  }
  if (all || given("spec") > 0) {
    measure_specs(report);
  }
  if (all || given("io") > 0) {
    measure_io(report);
  }
  if (has_kvm && (all || given("migrate") > 0)) {
    measure_migration(report);
  }
  if (all || given("cluster") > 0) {
    measure_cluster(report);
  }
  if (all || given("console") > 0) {
    measure_console(report);
  }
  return has_kvm ? EXIT_SUCCESS : EXIT_FAILURE;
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
