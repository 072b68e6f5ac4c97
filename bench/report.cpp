#include "report.h"

#include <iomanip>
#include <iostream>

namespace ramet::testing {
namespace {

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.at(values.size() / 2);
}

}  // namespace

double millis(std::chrono::nanoseconds duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

double millis_of(const std::function<void()>& work) {
  const auto start = Clock::now();
  work();
  return millis(Clock::now() - start);
}

void Report::print(const Figure& figure, const std::string& where) const {
  const double value = median(figure.values);
  const double peer = median(figure.peer_values);
  if (json_) {
    std::cout << nlohmann::ordered_json{{"name", figure.name}, {"value", value},     {"unit", figure.unit},
                                        {"peer", figure.peer}, {"peer_value", peer}, {"where", where}};
  } else {
    std::cout << std::left << std::setw(34) << figure.name << std::right << std::fixed << std::setprecision(2)
              << std::setw(10) << value << " " << std::left << std::setw(4) << figure.unit << std::right
              << std::setw(7) << value / peer << " x " << figure.peer << " (" << peer << "), " << where;
  }
  std::cout << std::endl;
}

std::string host_of(const TestNode& node) {
  return nlohmann::json::parse(node.ramet({"up", "--json"})).at("host");
}

void remove_and_wait(const TestNode& node, Client& client) {
  std::vector<pid_t> pids;
  auto request = client.tenant().listVmsRequest();
  request.setLimit(api::MAX_PAGE_SIZE);
  const auto listed = client.call(request);
  for (const auto vm : listed.getVms()) {
    pids.push_back(static_cast<pid_t>(vm.getVmmPid()));
  }
  node.remove_all_vms();
  eventually("the VMMs ended", [&] {
    const auto response = client.call(client.node().infoRequest());
    // Its processes can't be seen from here, but it always has cgroups.
    return response.getInfo().getHost() == "emulated host" ? response.getInfo().getCappedProcesses() == 0
                                                           : std::ranges::none_of(pids, is_alive);
  });
}

}  // namespace ramet::testing
