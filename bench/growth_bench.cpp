// What a fork costs deep in a tree, and a snapshot among many.

#include <iostream>

#include "report.h"

namespace ramet::testing {
namespace {

constexpr int kFew = 20;
constexpr int kMany = 10 * kFew;
constexpr int kSamples = 11;

// Compares the steps up to the 200th with those up to the 20th.
Figure compare_steps(const char* name, const std::function<double()>& step) {
  Samples times;
  std::generate_n(std::back_inserter(times), kMany, step);
  const auto up_to = [&](int last) { return Samples(times.begin() + last - kSamples, times.begin() + last); };
  return {name, "ms", "at 20", up_to(kMany), up_to(kFew), kNoFasterThanTheWork};
}

// Between two steps, the guest changes 1 MiB of scattered pages, and another 64 KiB of its RAM and of its
// disk.
Figure measure_depth(Api& api) {
  auto vm = FreestandingVm::create(api.client, 128 * kMiB);
  return compare_steps("fork_at_depth_200", [&] {
    api.wait_until_settled();
    const double time = millis_of([&] { vm = vm.fork(1).vms.front(); });
    require_answer(vm.ask(scatter(1) + "z"), "changed 0");
    return time;
  });
}

Figure measure_snapshots(Api& api) {
  const auto vm = FreestandingVm::create(api.client, 128 * kMiB);
  std::string snapshot;
  Figure figure = compare_steps("snapshot_number_200", [&] {
    require_answer(vm.ask(scatter(1) + "z"), "changed 0");
    api.wait_until_settled();
    return millis_of(
        [&] { snapshot = api.client.call(api.client.vm(vm.id()).snapshotRequest()).getInfo().getId(); });
  });
  auto from_last = api.client.tenant().createRequest();
  from_last.getSpec().setSnapshot(snapshot);
  require_answer(FreestandingVm(api.client, api.client.call(from_last).getInfo().getId()).ask('z'),
                 "changed 0");
  return figure;
}

}  // namespace

void measure_growth(const Report& report) {
  std::cerr << "200 generations of forks, and 200 snapshots, of a freestanding guest\n";
  for (const auto& measure : {measure_depth, measure_snapshots}) {
    const TestNode node(TestNode::with_freestanding_guest());
    const std::string where = host_of(node);
    Api api(node);
    report.print(measure(api), where);
  }
}

}  // namespace ramet::testing
