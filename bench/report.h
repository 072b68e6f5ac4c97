#pragma once

#include <chrono>

#include "ramet/tests/rig/freestanding_vm.h"

namespace ramet::testing {

using Clock = std::chrono::steady_clock;

double millis(std::chrono::nanoseconds duration);
double millis_of(const std::function<void()>& work);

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

  // Prints the medians.
  void print(const Figure& figure, const std::string& where) const;

 private:
  bool json_;
};

// Starts the node if need be, and says what it runs on.
std::string host_of(const TestNode& node);

// Deletes the node's VMs. The next sample must not compete with the last one's exit.
void remove_and_wait(const TestNode& node, Client& client);

// The benchmarks. docs/performance.md explains each figure.
void measure_forks(const Report& report);
void measure_idle_debian(const Report& report);
void measure_lifecycle(const Report& report);
void measure_specs(const Report& report);

// These leave this process in a private network.
void measure_cluster(const Report& report);
void measure_console(const Report& report);
void measure_migration(const Report& report);
void measure_io(const Report& report);

}  // namespace ramet::testing
