#include <iomanip>
#include <iostream>

#include "ramet/node/host.h"
#include "report.h"

namespace ramet::testing {
namespace {

// The 99th percentile, which of fewer than 100 samples is the worst. Where more is better, it is the first.
double tail(Samples samples, const Goal& goal) {
  std::ranges::sort(samples);
  const size_t skipped = samples.size() / 100;
  return samples.at(goal.at_least > 0 ? skipped : samples.size() - 1 - skipped);
}

void wait_for_end(Client& client, const std::vector<pid_t>& vmms) {
  eventually("the VMMs ended", [&] {
    const auto response = client.call(client.node().infoRequest());
    // Its processes can't be seen from here, but it always has cgroups.
    return response.getInfo().getHost() == "emulated host" ? response.getInfo().getCappedProcesses() == 0
                                                           : std::ranges::none_of(vmms, is_alive);
  });
}

}  // namespace

double median(Samples samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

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
  const double ratio = value / peer;
  const Goal goal = figure.goal;
  const double target = goal.at_most + goal.at_least;
  const bool met = ratio >= goal.at_least && (goal.at_most == 0 || ratio <= goal.at_most);
  if (json_) {
    nlohmann::ordered_json object = {{"name", figure.name},
                                     {"value", value},
                                     {"tail", tail(figure.values, goal)},
                                     {"samples", figure.values.size()},
                                     {"unit", figure.unit},
                                     {"peer", figure.peer},
                                     {"peer_value", peer},
                                     {"peer_tail", tail(figure.peer_values, goal)},
                                     {"where", where}};
    if (target > 0) {
      object.update({{"target", target}, {"met", met}});
    }
    std::cout << object << std::endl;
    return;
  }
  std::cout << std::left << std::setw(34) << figure.name << std::right << std::fixed << std::setprecision(2)
            << std::setw(10) << value << " " << std::left << std::setw(4) << figure.unit << std::setw(17)
            << concat("(worst ", std::fixed, std::setprecision(2), tail(figure.values, goal), ")")
            << std::right << std::setprecision(3) << std::setw(7) << ratio << " x " << figure.peer
            << std::setprecision(2) << " (" << peer << ", worst " << tail(figure.peer_values, goal) << "), "
            << where << (target > 0 ? concat("; target ", target, met ? "" : ", MISSED") : "") << std::endl;
}

void Report::print_all(const Figures& figures, const std::string& where) const {
  for (const Figure& figure : figures) {
    print(figure, where);
  }
}

fs::path output_path(const char* name) {
  return own_program().parent_path().parent_path() / name;
}

void require_answer(const std::string& answer, std::string_view beginning) {
  if (!answer.starts_with(beginning)) {
    fail(ErrorCode::CORRUPT, "a guest says '", printable(answer), "' instead of '", beginning, "'");
  }
}

std::string host_of(const TestNode& node) {
  return nlohmann::json::parse(node.ramet({"up", "--json"})).at("host");
}

void remove_and_wait(const TestNode& node, Client& client) {
  std::vector<pid_t> pids;
  std::string cursor;
  do {
    auto request = client.tenant().listVmsRequest();
    request.setCursor(cursor);
    const auto listed = client.call(request);
    for (const auto vm : listed.getVms()) {
      pids.push_back(static_cast<pid_t>(vm.getVmmPid()));
    }
    cursor = listed.getNextCursor();
  } while (!cursor.empty());
  node.remove_all_vms();
  wait_for_end(client, pids);
}

void suspend_and_settle(Api& api, const std::string& vm) {
  const auto pid = static_cast<pid_t>(api.client.call(api.client.vm(vm).infoRequest()).getInfo().getVmmPid());
  api.client.call(api.client.vm(vm).suspendRequest());
  wait_for_end(api.client, {pid});
  api.wait_until_settled();
}

}  // namespace ramet::testing
