// Three nodes with 5,000 VMs and with 50,000, under 100 clients at once.

#include <iostream>
#include <list>
#include <random>

#include "large_fleet.h"
#include "ramet/actors/host/system/memory.h"
#include "ramet/schema/rpc/async.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr size_t kClients = 100;
constexpr size_t kFewVms = 5'000;
constexpr size_t kManyVms = 50'000;

struct Sample {
  std::map<std::string, double> millis;  // The 99th percentiles.
  double node_mib = 0;
  double etcd_mib = 0;
};

// One call of a client. It calls `stop` when the part that counts is over.
using Call =
    std::function<kj::Promise<void>(Client&, const std::string& vm, const std::function<void()>& stop)>;

kj::Promise<void> inspect(Client& client, const std::string& vm, const std::function<void()>& stop) {
  return done(client.vm(vm).infoRequest().send()).then(kj::cp(stop));
}

kj::Promise<void> list_page(Client& client, const std::string& vm, const std::function<void()>& stop) {
  auto request = client.tenant().listVmsRequest();
  request.setCursor(vm);
  return done(request.send()).then(kj::cp(stop));
}

kj::Promise<void> wake(Client& client, const std::string& vm, const std::function<void()>& stop) {
  return client.vm(vm).resumeRequest().send().then([&client, vm, stop](auto response) {
    stop();
    if (response.getInfo().getState() != api::VmState::RUNNING) {
      fail(ErrorCode::INTERNAL, vm, " did not wake");
    }
    return done(client.vm(vm).suspendRequest().send());
  });
}

class Fleet : public LargeFleet {
 public:
  Sample measure() {
    Sample sample;
    sample.millis["inspect"] = percentile_of(inspect, 100);
    sample.millis["list_page"] = percentile_of(list_page, 20);
    sample.millis["wake"] = percentile_of(wake, 10);
    for (size_t index = 0; index < kNodes; ++index) {
      sample.node_mib += static_cast<double>(measure_process_bytes(nodes[index].pid())) / kMiB;
    }
    sample.etcd_mib = static_cast<double>(measure_process_bytes(nodes.etcd_pid())) / kMiB;
    return sample;
  }

 private:
  double percentile_of(const Call& call, size_t calls_each) {
    auto io = kj::setupAsyncIo();
    std::list<Client> clients;
    std::vector<double> times;
    auto runs = kj::heapArrayBuilder<kj::Promise<void>>(kClients);
    for (size_t index = 0; index < kClients; ++index) {
      clients.emplace_back(io, Target{nodes[index % kNodes].home()});
    }
    for (Client& client : clients) {
      runs.add(run_client(client, runs.size(), call, calls_each, times));
    }
    kj::joinPromises(runs.finish()).wait(io.waitScope);
    std::ranges::sort(times);
    return times.at(times.size() * 99 / 100);
  }

  // No two clients pick the same VM.
  Async<void> run_client(Client& client, size_t number, const Call& call, size_t calls,
                         std::vector<double>& times) {
    for (size_t made = 0; made < calls; ++made) {
      const std::string vm = vms[random_() % (vms.size() / kClients) * kClients + number];
      const std::function<void()> stop = [&times, start = Clock::now()] {
        times.push_back(millis(Clock::now() - start));
      };
      co_await call(client, vm, stop);
    }
  }

  std::mt19937_64 random_{1};
};

}  // namespace

void measure_cluster(const Report& report) {
  std::cerr
      << "5,000 and 50,000 VMs on three nodes, with 100 clients; the tests' VMM stands in for the real one\n";
  Fleet fleet;
  fleet.grow_to(kFewVms);
  const Sample few = fleet.measure();
  fleet.grow_to(kManyVms);
  const Sample many = fleet.measure();
  const std::string peer = "5,000 VMs";
  const std::string where = LargeFleet::kWhere;
  for (const auto& [name, time] : many.millis) {
    report.print({concat(name, "_p99_at_50000"), "ms", peer, {time}, {few.millis.at(name)}}, where);
  }
  report.print({"nodesram_at_50000", "MiB", peer, {many.node_mib}, {few.node_mib}}, where);
  report.print({"etcd_ram_at_50000", "MiB", peer, {many.etcd_mib}, {few.etcd_mib}}, where);
}

}  // namespace ramet::testing
