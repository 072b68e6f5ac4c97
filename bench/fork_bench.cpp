// Times forks through the public API, beside bare_fork.cpp. docs/performance.md explains each figure.

#include <iomanip>
#include <iostream>
#include <map>
#include <thread>

#include "ramet/cli/host.h"
#include "ramet/tests/rig/freestanding_vm.h"

namespace ramet::testing {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 7;
constexpr int kSlowRounds = 3;
constexpr int kIdleForks = 8;
constexpr std::chrono::seconds kIdleTime{30};
constexpr double kIdleTargetMiB = 16;

double millis(std::chrono::nanoseconds duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.at(values.size() / 2);
}

// Samples of one figure, and of its peer.
struct Figure {
  std::string name;
  std::string unit = "ms";
  std::string peer = "bare program";
  std::vector<double> values{};
  std::vector<double> peer_values{};

  void add(double value, double peer_value) {
    values.push_back(value);
    peer_values.push_back(peer_value);
  }
};

class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  void print(const Figure& figure, const std::string& where) const {
    const double value = median(figure.values);
    const double peer = median(figure.peer_values);
    if (json_) {
      std::cout << nlohmann::ordered_json{{"name", figure.name}, {"value", value},     {"unit", figure.unit},
                                          {"peer", figure.peer}, {"peer_value", peer}, {"where", where}};
    } else {
      std::cout << std::left << std::setw(30) << figure.name << std::right << std::fixed
                << std::setprecision(2) << std::setw(10) << value << " " << std::left << std::setw(4)
                << figure.unit << std::right << std::setw(7) << value / peer << " x " << figure.peer << " ("
                << peer << "), " << where;
    }
    std::cout << std::endl;
  }

 private:
  bool json_;
};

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

// The next sample must not compete with the last one's exit.
void remove_and_wait(const TestNode& node, Client& client) {
  std::vector<pid_t> pids;
  auto request = client.tenant().listVmsRequest();
  request.setLimit(api::MAX_PAGE_SIZE);
  const auto listed = client.call(request);
  for (const auto vm : listed.getVms()) {
    pids.push_back(static_cast<pid_t>(vm.getVmmPid()));
  }
  node.remove_all_vms();
  eventually("the VMMs ended", [&] { return std::none_of(pids.begin(), pids.end(), is_alive); });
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

std::string host_of(const TestNode& node) {
  return nlohmann::json::parse(node.ramet({"up", "--json"})).at("host");
}

void measure_host_side(const Report& report) {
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

int run(const Words& arguments) {
  const auto given = [&](const char* word) { return std::count(arguments.begin(), arguments.end(), word); };
  if (given("fork") + given("--json") != std::ssize(arguments)) {
    std::cerr << "usage: scripts/bench [fork] [--json]\n";
    return 2;
  }
  const Report report(given("--json") > 0);
  const KvmSupport kvm = probe_kvm("/dev/kvm");
  if (kvm.kind == KvmSupport::Kind::kNone) {
    std::cerr << "the host's side of a fork can't be timed here: " << kvm.finding << "\n";
  } else {
    measure_host_side(report);
  }
  measure_idle_debian(report);
  return kvm.kind == KvmSupport::Kind::kNone ? EXIT_FAILURE : EXIT_SUCCESS;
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
