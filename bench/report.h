// Collects a benchmark's figures, and prints them with their targets.
#pragma once

#include <chrono>

#include "ramet/tests/rig/freestanding_vm.h"

namespace ramet::testing {

using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

double millis(std::chrono::nanoseconds duration);
double millis_of(const std::function<void()>& work);
double median(Samples samples);

// What the ratio of the medians should be. Zero is no bound.
struct Goal {
  double at_most = 0;
  double at_least = 0;
};

// For the cost of one unit of work at ten times the size. The rest is for noise.
constexpr Goal kNoFasterThanTheWork{1.25};

// Samples of one figure, and of its peer.
struct Figure {
  std::string name;
  std::string unit = "ms";
  std::string peer = "bare program";
  Samples values{};
  Samples peer_values{};
  Goal goal{};

  void add(double value, double peer_value) {
    values.push_back(value);
    peer_values.push_back(peer_value);
  }
};

using Figures = std::vector<Figure>;

class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  // Prints the medians, and the worst samples but for a hundredth.
  void print(const Figure& figure, const std::string& where) const;
  void print_all(const Figures& figures, const std::string& where) const;

 private:
  bool json_;
};

// Beside build/bin, for pictures.
fs::path output_path(const char* name);

// Starts the node if need be, and says what it runs on.
std::string host_of(const TestNode& node);

// Throws unless a guest's answer begins so. No VM is counted that has not answered.
void require_answer(const std::string& answer, std::string_view beginning);

// Has the freestanding guest write to so many MiB of pages that lie far apart. It says nothing to that.
inline std::string scatter(size_t mebibytes) {
  std::string commands(mebibytes, 'A');
  return commands;
}

// These return when nothing is left to disturb the next sample.
void remove_and_wait(const TestNode& node, Client& client);
void suspend_and_settle(Api& api, const std::string& vm);

// The benchmarks. docs/performance.md explains each figure.
void measure_forks(const Report& report);
void measure_starts(const Report& report);
void measure_wakes(const Report& report);
void measure_growth(const Report& report);
void measure_lifecycle(const Report& report);
void measure_specs(const Report& report);

// These leave this process in a private network.
void measure_debian(const Report& report);
void measure_used(const Report& report);
void measure_next(const Report& report);
void measure_cluster(const Report& report);
void measure_console(const Report& report);
void measure_migration(const Report& report);
void measure_io(const Report& report);

void measure_files(const Report& report);
void measure_images(const Report& report);
void measure_e2b(const Report& report);
void measure_bucket(const Report& report);

}  // namespace ramet::testing
