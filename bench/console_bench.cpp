// The console in Chromium, over three nodes with 500 VMs and with 50,000.

#include <iostream>

#include "large_fleet.h"
#include "ramet/tests/rig/browser.h"
#include "ramet/tests/rig/working_copy.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr size_t kFewVms = 500;
constexpr size_t kManyVms = 50'000;

using Times = std::map<std::string, std::vector<double>>;

Times time_page(LargeFleet& fleet, size_t count) {
  fleet.grow_to(count - (fleet.nodes[0].list().size() - fleet.vms.size()));
  Times times;
  for (const std::string& line : lines_of(run_in_browser(fleet.nodes[0], {"timing.js", concat(count)}))) {
    for (const auto& [name, time] : nlohmann::json::parse(line).get<std::map<std::string, double>>()) {
      times[name].push_back(time);
    }
  }
  return times;
}

// One of each thing that a view shows.
void furnish(const TestNode& node) {
  node.ramet({"tenant", "set", "acme", "--vms", "4", "--memory", "2G", "--storage", "10G"});
  std::ignore = node.create({"--label", "name=web-app", "--label", "team=search", "--public-ports", "3000"});
  const std::string root = node.list().front();
  std::ignore = node.snapshot(root, {"--name", "installed"});
  const Words forks = node.fork(root, 3);
  node.ramet({"suspend", forks[0]});
  node.ramet({"resume", forks[0]});
  node.ramet({"stop", node.fork(forks[0], 2).front()});
  node.ramet({"suspend", node.fork(forks[1]).front()});
  node.ramet({"rm", forks[1]});
  std::ignore = node.create({"--tenant", "acme", "--label", "name=" + std::string(200, 'x')});
  node.ramet({"token", "create", "--vm", root, "--description", "for the agent"});

  node.ramet({"repo", "create", "app"});
  WorkingCopy copy;
  copy.commit("README", "hello");
  Background(node.within(copy.command({"push", node.value({"repo", "url", "app"}), "main"}))).wait();
}

}  // namespace

void measure_console(const Report& report) {
  const fs::path pictures = output_path("screenshots");
  std::cerr << "the console over 500 and 50,000 VMs; pictures of its views go to " << pictures.string()
            << "\n";
  LargeFleet fleet;
  const auto take_pictures = [&](const char* name) {
    run_in_browser(fleet.nodes[0], {"screenshots.js", pictures / name});
  };
  take_pictures("empty");
  furnish(fleet.nodes[0]);
  take_pictures("few");
  const Times few = time_page(fleet, kFewVms);
  const Times many = time_page(fleet, kManyVms);
  take_pictures("many");
  for (const auto& [name, times] : many) {
    report.print({concat("console_", name, "_at_50000"), "ms", "500 VMs", times, few.at(name)},
                 LargeFleet::kWhere);
  }
}

}  // namespace ramet::testing
