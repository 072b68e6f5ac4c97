// What only happens when a guest's vCPUs, its devices and the host's kernel all work at once.

#include <numeric>
#include <thread>

#include "ramet/tests/cluster/guests.h"
#include "ramet/tests/rig/guest_ram.h"

namespace ramet::testing {
namespace {

using namespace std::chrono_literals;

struct Races : Guests {
  // With the default deadlines, since the guests take all the host's CPUs.
  Races() : Guests(100, "") {}

  static bool can_run() {
    return has_kvm_or_skips() &&
           holds_or_skips(can_disturb_ram(), "it takes root to split a VMM's huge pages");
  }

  pid_t vmm_of(const FreestandingVm& vm) { return nodes[0].inspect(vm.id())["vmm_pid"]; }

  static void set_to_work(const FreestandingVm& vm) { vm.type({'P', kCpus}); }

  // Stops the work.
  static uint64_t verified_writes(const FreestandingVm& vm) {
    const std::string answer = vm.ask('V');
    REQUIRE(answer == containing("whole "));
    return std::stoull(answer.substr(answer.find(' ')));
  }

  // Does one thing to a guest whose vCPUs are all at work. A new VM may take its place.
  void disturb(FreestandingVm& vm, uint64_t choice) {
    if (choice == 0) {
      const auto forks = vm.fork(2).vms;
      for (const FreestandingVm& ending : {vm, forks[0]}) {
        verified_writes(ending);
        ending.remove();
      }
      vm = forks[1];
    } else if (choice == 1) {
      const std::string snapshot = nodes[0].snapshot(vm.id());
      const FreestandingVm copy = guest(nodes[0].create({"--snapshot", snapshot}));
      verified_writes(copy);
      copy.remove();
      nodes[0].ramet({"rm", snapshot});
    } else if (choice == 2) {
      nodes[0].ramet({"migrate", vm.id()});
    } else if (choice == 3) {
      vm.suspend();
      vm.resume();
    } else {
      verified_writes(vm);
      set_to_work(vm);
    }
  }

  // Each kind of disturbance comes once in every round.
  void race(std::chrono::seconds time) {
    constexpr uint64_t kKinds = 5;
    std::mt19937_64 random(time.count());
    FreestandingVm vm = FreestandingVm::create(api.client, 128 * kMiB, kCpus);
    set_to_work(vm);
    std::atomic<pid_t> vmm = vmm_of(vm);
    REQUIRE(has_ram(vmm));
    const std::jthread kernel([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        for (const auto disturbance : {make_huge_pages, split_huge_pages, reclaim_ram}) {
          disturbance(vmm);
          std::this_thread::sleep_for(30ms);
        }
      }
    });
    int steps = 0;
    for (const auto end = std::chrono::steady_clock::now() + time; std::chrono::steady_clock::now() < end;) {
      std::array<uint64_t, kKinds> choices{};
      std::iota(choices.begin(), choices.end(), 0);
      std::ranges::shuffle(choices, random);
      for (const uint64_t choice : choices) {
        CAPTURE(steps, choice);
        disturb(vm, choice);
        vmm = vmm_of(vm);
        ++steps;
      }
    }
    const uint64_t writes = verified_writes(vm);
    CHECK(writes > 0);
    WARN(writes << " writes by " << +kCpus << " vCPUs were verified through " << steps << " disturbances");
    check_stores();
  }

  static constexpr char kCpus = 4;
};

TEST_CASE_METHOD(Races,
                 "Pages that are zeroed and split off their huge pages during a migration arrive as zeros",
                 "[moving]") {
  if (!can_run()) {
    return;
  }
  const FreestandingVm vm = guest(nodes.create_on(0));
  vm.ask('w');
  const pid_t vmm = vmm_of(vm);
  REQUIRE(has_ram(vmm));
  const size_t files = nodes[1].count_files("files");
  TestCluster::limit_rate(1, "20mbit");
  Background migration(nodes[0].command({"migrate", vm.id(), "--to", nodes.id(1)}));
  // The first round's cut is taken before anything is sent of the guest's 126 MiB.
  eventually("the first round was under way", [&] {
    return nodes[1].count_files("files") > files &&
           std::ranges::any_of(processes_with("RAMET_HOME=" + nodes[0].home().string()),
                               [](pid_t pid) { return process_name(pid) == "ramet-keeper"; });
  });

  REQUIRE(vm.ask('0') == "wrote 0");
  // During a migration the kernel may make no huge page, which could hide a change. It still splits the old
  // ones.
  make_huge_pages(vmm);
  CHECK(huge_ram_bytes(vmm) < 50 * kMiB);
  split_huge_pages(vmm);
  REQUIRE(nodes[0].state(vm.id()) == "migrating");
  TestCluster::limit_rate(1, "10gbit");
  REQUIRE(migration.wait().code == 0);
  CHECK(vm.ask('c') == "good 0");
}

TEST_CASE_METHOD(Races,
                 "vCPUs that all write RAM and disk lose nothing to forks, snapshots, moves and reclaim",
                 "[moving]") {
  if (can_run()) {
    race(10s);
  }
}

TEST_CASE_METHOD(Races, "Ten minutes of such races lose no write", "[slow][races]") {
  if (can_run()) {
    race(10min);
  }
}

}  // namespace
}  // namespace ramet::testing
