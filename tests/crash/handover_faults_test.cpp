// Holds a real migration or a fork across nodes at each of its syncs and each of its requests to etcd, on the
// source and on a target. There it kills a node or etcd, or cuts a link.

#include "ramet/tests/rig/faulty_host.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/rig/test_cluster.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

constexpr size_t kSource = 0;
constexpr size_t kTarget = 1;
constexpr size_t kBystander = 2;

enum class Operation { kMigrate, kFork };
enum class Sabotage { kKillSource, kKillTarget, kKillEtcd, kCutSource, kCutTarget };

// With two VMs to a node, these fill all three.
constexpr size_t kForks = 5;

class Sweep {
 public:
  explicit Sweep(Operation operation)
      : operation_(operation),
        nodes_(TestNode::with_freestanding_guest("") + room_for(2) + "[defaults]\nmemory = '128M'\n" +
                   impatient(1),
               3) {
    for (size_t index = 0; index < nodes_.size(); ++index) {
      hosts_.emplace_back(nodes_[index]);
    }
    nodes_.up();
    vm_ = nodes_.create_on(kSource);
    count_at(kSource);
  }

  // Returns false if the operation has fewer steps there.
  bool strike(size_t held, int64_t step, Sabotage sabotage) {
    CAPTURE(held, step, sabotage);
    Api(nodes_[kSource]).wait_until_settled();
    hosts_[held].arm(Fault::kPause, step);
    Background call(nodes_[kBystander].command(operation_ == Operation::kMigrate
                                                   ? Words{"migrate", vm_, "--to", nodes_.id(kTarget)}
                                                   : Words{"fork", vm_, "--count", concat(kForks)}));
    eventually("it was held, or had ended",
               [&] { return hosts_[held].has_struck() || !is_alive(call.pid()); });
    const bool is_held = hosts_[held].has_struck();
    if (is_held) {
      inflict(sabotage);
    }
    const auto struck = hosts_[held].disarm();
    INFO((struck ? struck->step : ""));
    const Result result = call.wait();
    INFO(result.err);
    // Each side of a cut link is asked.
    for (const size_t index : {kSource, kTarget}) {
      failure_of([&] { count_at(index); });
    }
    if (is_held) {
      heal(sabotage);
    }
    verify(result.code == 0);
    return is_held;
  }

  void finish() {
    nodes_[kSource].ramet({"rm", vm_});
    for (size_t index = 0; index < nodes_.size(); ++index) {
      eventually("only a template was left", [&] {
        return nlohmann::json::parse(nodes_[index].ramet({"fsck", "--json"}))["layers"] <= 1;
      });
    }
    CHECK(outcomes_.size() == 2);
  }

 private:
  void inflict(Sabotage sabotage) {
    const size_t node =
        sabotage == Sabotage::kKillSource || sabotage == Sabotage::kCutSource ? kSource : kTarget;
    if (sabotage == Sabotage::kKillEtcd) {
      nodes_.kill_etcd();
    } else if (sabotage == Sabotage::kKillSource || sabotage == Sabotage::kKillTarget) {
      nodes_[node].kill(SIGKILL);
    } else {
      TestCluster::cut(node);
    }
  }

  void heal(Sabotage sabotage) {
    if (sabotage == Sabotage::kKillEtcd) {
      nodes_.start_etcd();
    }
    TestCluster::mend(kSource);
    TestCluster::mend(kTarget);
    nodes_.up();
  }

  // The guest counts how often it was asked. A second copy of it, or an older one, would repeat a number.
  void count_at(size_t index) {
    Api api(nodes_[index]);
    const FreestandingVm guest(api.client, vm_);
    guest.type("");
    const std::string answer = guest.ask('l');
    const uint64_t count = std::stoull(answer.substr(answer.rfind(' ')));
    CHECK(count > std::exchange(count_, count));
  }

  size_t count_vmms() {
    size_t count = 0;
    for (const FaultyHost& host : hosts_) {
      count +=
          std::ranges::count_if(host.processes(), [](pid_t pid) { return process_name(pid) == "ramet-vmm"; });
    }
    return count;
  }

  // Once no hand-over is left, the nodes have just the reservations of their VMs, and all of those run
  // without being woken.
  Words wait_until_at_rest() {
    Words vms;
    eventually("every VM ran, once", [&] {
      size_t reserved = 0;
      for (size_t index = 0; index < nodes_.size(); ++index) {
        reserved += Api(nodes_[index]).node_info()->getRunningVms();
      }
      const Result listed = nodes_[kBystander].run({"ls"});
      vms = lines_of(listed.out);
      return listed.code == 0 && lines_of(nodes_[kBystander].run({"ls", "--state", "running"}).out) == vms &&
             reserved == vms.size() && count_vmms() == vms.size() &&
             (vms.size() == 1 || vms.size() == 1 + kForks);
    });
    return vms;
  }

  void verify(bool was_acknowledged) {
    const Words vms = wait_until_at_rest();
    nodes_.wait_until_whole();
    const uint64_t count_at_fork = count_;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      count_at(index);
    }
    const bool has_happened = vms.size() > 1 || nodes_.owner_of(vm_) == kTarget;
    CHECK((has_happened || !was_acknowledged));
    outcomes_.insert(has_happened);
    for (const std::string& fork : vms) {
      if (fork != vm_) {
        const std::string answer = FreestandingVm::ask(nodes_[kBystander], fork, 'l');
        CHECK(std::stoull(answer.substr(answer.rfind(' '))) + 2 >= count_at_fork);
        nodes_[kBystander].ramet({"rm", fork});
      }
    }
    nodes_[kBystander].ramet({"migrate", vm_, "--to", nodes_.id(kSource)});
    CHECK(wait_until_at_rest() == Words{vm_});
  }

  Operation operation_;
  TestCluster nodes_;
  std::deque<FaultyHost> hosts_;
  std::string vm_;
  uint64_t count_ = 0;
  std::set<bool> outcomes_;
};

void sweep(Operation operation, const std::vector<Sabotage>& sabotages, int64_t stride) {
  if (!has_kvm_or_skips()) {
    return;
  }
  Sweep sweep(operation);
  int64_t first = 0;
  for (const Sabotage sabotage : sabotages) {
    for (const size_t held : {kSource, kTarget}) {
      for (int64_t step = 1 + first++ % stride; sweep.strike(held, step, sabotage); step += stride) {
      }
    }
  }
  sweep.finish();
}

const std::vector kKills = {Sabotage::kKillSource, Sabotage::kKillTarget, Sabotage::kKillEtcd};
const std::vector kCuts = {Sabotage::kCutSource, Sabotage::kCutTarget};

TEST_CASE("Kills at some phases of a migration and of a fork across nodes lose and double no VM",
          "[moving]") {
  sweep(GENERATE(Operation::kMigrate, Operation::kFork), kKills, 6);
}

TEST_CASE("A kill at any phase of a migration loses and doubles no VM", "[slow][phases]") {
  sweep(Operation::kMigrate, kKills, 1);
}

TEST_CASE("A cut at any phase of a migration loses and doubles no VM", "[slow][phases]") {
  sweep(Operation::kMigrate, kCuts, 1);
}

TEST_CASE("A kill at any phase of a fork across nodes leaves all forks or none", "[slow][phases]") {
  sweep(Operation::kFork, kKills, 1);
}

TEST_CASE("A cut at any phase of a fork across nodes leaves all forks or none", "[slow][phases]") {
  sweep(Operation::kFork, kCuts, 1);
}

}  // namespace
}  // namespace ramet::testing
