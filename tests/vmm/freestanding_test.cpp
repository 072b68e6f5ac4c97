#include "ramet/actors/host/system/proc_sizes.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

const TestNode& shared_node() {
  static const TestNode node(TestNode::with_freestanding_guest());
  node.up();
  return node;
}

struct Freestanding {
  ~Freestanding() { node.remove_all_vms(); }

  const TestNode& node = shared_node();
};

TEST_CASE_METHOD(Freestanding, "Forks carry on from one instant, and then go their own ways",
                 "[freestanding]") {
  Api api(node);
  const auto parent = FreestandingVm::create(api.client, 128 * kMiB, GENERATE(1, 32));
  REQUIRE(parent.ask('w') == "wrote 1");
  const auto forks = parent.fork(2).vms;
  CHECK(forks[0].ask('w') == "wrote 2");
  CHECK(forks[0].ask('c') == "good 2");
  CHECK(forks[1].ask('c') == "good 1");
  CHECK(parent.ask('c') == "good 1");
  CHECK(std::set{parent.ask('g'), forks[0].ask('g'), forks[1].ask('g')}.size() == 3);
  CHECK(node.ramet({"logs", forks[1].id()}) == containing("ready 0\nwrote 1\ngood 1\n"));
}

TEST_CASE_METHOD(Freestanding, "Forks fork again, to any depth, and outlive their ancestors",
                 "[freestanding]") {
  Api api(node);
  auto vm = FreestandingVm::create(api.client, 128 * kMiB);
  vm.ask('w');
  for (int depth = 0; depth < 150; ++depth) {
    const auto child = vm.fork(1).vms.front();
    vm.remove();
    vm = child;
  }
  CHECK(vm.ask('c') == "good 1");
  CHECK(node.list().size() == 1);
}

TEST_CASE_METHOD(Freestanding, "A stored VM wakes whole, in every generation", "[freestanding]") {
  std::string id = node.create({"--memory", "128M"});
  for (int pass = 1; pass <= 3; ++pass) {
    CHECK(FreestandingVm::ask(node, id, 'w') == concat("wrote ", pass));
    id = node.fork(id).front();
    node.ramet({"down"});
    node.up();
    CHECK(node.state(id) == "suspended");
    CHECK(FreestandingVm::ask(node, id, 'c') == concat("good ", pass));
  }
}

TEST_CASE_METHOD(Freestanding,
                 "A running VM's merged layers give their space back, and its disk stays the same",
                 "[freestanding]") {
  Api api(node);
  const auto vm = FreestandingVm::create(api.client, 128 * kMiB);
  api.wait_until_settled();
  const uint64_t before = api.node_info()->getStoredBytes();
  for (char value = 1; value <= 5; ++value) {
    REQUIRE(vm.ask('y') == "filled 0");
    REQUIRE(vm.ask({'d', 0, value}) == "disk 0");
    node.ramet({"rm", node.snapshot(vm.id())});
  }
  const std::string cells = vm.ask('s');
  api.wait_until_settled();
  CHECK(api.node_info()->getStoredBytes() < before + 70 * kMiB);
  CHECK(vm.ask('s') == cells);
  CHECK(vm.ask('x') == "read 0");
  if (has_kvm_or_skips()) {
    eventually("the VMM had let go of the old layers", [&] {
      const fs::directory_iterator descriptors(
          concat("/proc/", node.inspect(vm.id())["vmm_pid"].get<pid_t>(), "/fd"));
      return std::ranges::none_of(descriptors, [](const auto& entry) {
        std::error_code closed_meanwhile;
        return fs::read_symlink(entry, closed_meanwhile).filename().string().starts_with("file-") &&
               fs::hard_link_count(entry, closed_meanwhile) == 0;
      });
    });
  }
}

TEST_CASE_METHOD(
    Freestanding,
    "A guest that rewrites its RAM after a fork or a wake gets huge pages back, and loses no write",
    "[freestanding]") {
  Api api(node);
  const auto vm = FreestandingVm::create(api.client, 256 * kMiB);
  REQUIRE(vm.ask('w') == "wrote 1");
  if (GENERATE(false, true)) {
    vm.suspend();
  }
  vm.resume();
  const auto fork = vm.fork(1).vms.front();
  REQUIRE(vm.ask('w') == "wrote 2");
  if (has_kvm_or_skips()) {
    eventually("half its RAM was on huge pages", [&] {
      const auto pid = node.inspect(vm.id())["vmm_pid"].get<pid_t>();
      return read_proc_size(concat("/proc/", pid, "/smaps_rollup"), "AnonHugePages:") > 128 * kMiB;
    });
  }
  CHECK(vm.ask('c') == "good 2");
  CHECK(fork.ask('c') == "good 1");
  vm.suspend();
  CHECK(vm.ask('c') == "good 2");
}

TEST_CASE_METHOD(Freestanding, "The largest VM starts and forks", "[freestanding]") {
  Api api(node);
  const auto vm = FreestandingVm::create(api.client, 64 * kGiB);
  CHECK(vm.fork(1).vms.front().ask('g') == containing("generation"));
}

TEST_CASE_METHOD(Freestanding, "Memory above 3 GiB is forked and stored", "[freestanding]") {
  const std::string id = node.create({"--memory", "3074M"});
  REQUIRE(FreestandingVm::ask(node, id, 'l') == "last 1");
  const std::string fork = node.fork(id).front();
  node.ramet({"down"});
  node.up();
  CHECK(FreestandingVm::ask(node, fork, 'l') == "last 2");
}

TEST_CASE_METHOD(Freestanding, "A guest can reset and power off, and endless resets fail it",
                 "[freestanding]") {
  Api api(node);
  const auto vm = FreestandingVm::create(api.client, 128 * kMiB);
  const auto fork = vm.fork(1).vms.front();
  // The guest may end before its VMM has said that the key was typed.
  const auto type_last = [](const FreestandingVm& guest, char key, std::string_view fate) {
    const Failure failure = failure_of([&] { guest.type(key); });
    INFO(failure.message);
    CHECK((failure.message.empty() || failure.message.starts_with(concat("VM ", guest.id(), " ", fate))));
  };
  CHECK(vm.ask('r') == "ready 0");
  type_last(vm, 'o', "has powered off");
  eventually("it stopped", [&] { return node.state(vm.id()) == "stopped"; });

  for (int reset = 0; reset < 4; ++reset) {
    CHECK(fork.ask('t') == "ready 0");
  }
  type_last(fork, 't', "has failed");
  eventually("it failed", [&] { return node.state(fork.id()) == "failed"; });
  CHECK(node.inspect(fork.id())["reason"].get<std::string>() == containing("reset itself 5 times"));
}

TEST_CASE("A kernel that can't boot fails the create, with the cause", "[freestanding]") {
  const TemporaryDirectory directory;
  std::ofstream(directory / "kernel") << random_text(4096, 1);
  std::string config = TestNode::with_freestanding_guest();
  const size_t start = config.find("kernel = ");
  config.replace(start, config.find('\n', start) - start, concat("kernel = ", directory / "kernel"));
  const TestNode node(config);
  node.up();
  CHECK(node.run({"create"}).err == containing("neither an ELF file nor a bzImage"));
  CHECK(node.list().empty());
}

}  // namespace
}  // namespace ramet::testing
