// Times forks through the public API, beside bare_fork.cpp.

#include <iostream>
#include <map>
#include <thread>

#include "ramet/cli/host.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr int kRounds = 7;
constexpr int kSlowRounds = 3;
constexpr int kIdleForks = 8;
constexpr std::chrono::seconds kIdleTime{30};
constexpr double kIdleTargetMiB = 16;

// The bare program's figures, in milliseconds.
std::vector<double> run_bare(uint32_t count, bool again = false) {
  Program bare{
      {sibling_program("ramet-bare-fork"), sibling_program("ramet-freestanding"), std::to_string(count)}};
  bare.errors = STDERR_FILENO;
  if (again) {
    bare.argv.emplace_back("again");
  }
  std::istringstream printed(bare.run());
  std::vector<double> figures;
  for (int64_t nanos = 0; printed >> nanos;) {
    figures.push_back(millis(std::chrono::nanoseconds(nanos)));
  }
  return figures;
}

FreestandingVm dirty_vm(Client& client) {
  auto vm = FreestandingVm::create(client, kGiB);
  vm.ask('w');
  return vm;
}

void require_good(const FreestandingVm& vm) {
  if (!vm.ask('c').starts_with("good")) {
    fail(ErrorCode::CORRUPT, vm.id(), " doesn't hold what its parent wrote");
  }
}

std::vector<Figure> measure_fan_out(const TestNode& node) {
  Api api(node);
  std::map<uint32_t, std::pair<Figure, Figure>> by_count;
  for (const uint32_t count : {1, 10, 100}) {
    by_count[count] = {{concat("pause_", count, "_way")}, {concat("all_running_", count, "_way")}};
  }
  for (int round = 0; round < kRounds; ++round) {
    for (auto& [count, figures] : by_count) {
      const std::vector<double> bare = run_bare(count);
      const FreestandingVm parent = dirty_vm(api.client);
      const auto start = Clock::now();
      const auto forks = parent.fork(count);
      figures.second.add(millis(Clock::now() - start), bare.at(1));
      figures.first.add(millis(forks.pause), bare.at(0));
      if (round == 0) {
        require_good(forks.vms.back());
      }
      remove_and_wait(node, api.client);
    }
  }
  std::vector<Figure> figures;
  for (const auto& entry : by_count) {
    figures.insert(figures.end(), {entry.second.first, entry.second.second});
  }
  return figures;
}

std::vector<Figure> measure_aftermath(const TestNode& node) {
  Figure write_pass{"write_pass_after_fork"};
  Figure second{"pause_second_fork"};
  Figure restored{"pause_restored_vm", "ms", "bare program's first fork"};
  for (int round = 0; round < kSlowRounds; ++round) {
    const std::vector<double> bare = run_bare(1, true);
    std::string id;
    {
      Api api(node);
      const FreestandingVm parent = dirty_vm(api.client);
      std::ignore = parent.fork(1);
      const auto start = Clock::now();
      parent.ask('w');
      write_pass.add(millis(Clock::now() - start), bare.at(2));
      second.add(millis(parent.fork(1).pause), bare.at(3));
      remove_and_wait(node, api.client);
      id = dirty_vm(api.client).id();
    }
    node.ramet({"down"});
    node.up();
    Api api(node);
    const FreestandingVm vm(api.client, id);
    require_good(vm);
    restored.add(millis(vm.fork(1).pause), bare.at(0));
    remove_and_wait(node, api.client);
  }
  return {write_pass, second, restored};
}

}  // namespace

void measure_forks(const Report& report) {
  std::cerr << "forking a freestanding guest with 1 GiB of dirty RAM\n";
  const TestNode node(TestNode::with_freestanding_guest());
  const std::string where = host_of(node);
  for (const auto& measure : {measure_fan_out, measure_aftermath}) {
    for (const Figure& figure : measure(node)) {
      report.print(figure, where);
    }
  }
}

void measure_idle_debian(const Report& report) {
  std::cerr << "forking an idle Debian guest\n";
  const TestNode node("");
  const std::string where = host_of(node);
  const std::string vm = node.create();
  Api api(node);
  const auto used_mib = [&] {
    api.wait_until_settled();
    return static_cast<double>(api.client.call(api.client.node().measureMemoryRequest()).getVmmBytes()) /
           kMiB;
  };
  node.shell(vm, "true");
  const double before = used_mib();
  for (const std::string& fork : node.fork(vm, kIdleForks)) {
    node.shell(fork, "true");
  }
  std::this_thread::sleep_for(kIdleTime);
  report.print(
      {"idle_debian_fork_memory", "MiB", "target", {(used_mib() - before) / kIdleForks}, {kIdleTargetMiB}},
      where);
}

}  // namespace ramet::testing
