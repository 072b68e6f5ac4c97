#include "ramet/tests/actors/short_host.h"
#include "ramet/tests/actors/stand_in.h"
#include "ramet/tests/rig/freestanding_vm.h"

namespace ramet::testing {
namespace {

TEST_CASE("Over its quota, a node evicts sticky VMs by priority and then by use, and never a running one") {
  const StandIn rig("[storage]\nquota = '44M'\n");
  const TestNode& node = rig.node;
  const auto filled = [&](const char* persistence, const char* priority) {
    std::string vm = node.create({"--persistence", persistence, "--priority", priority});
    rig.tell_vmm(vm, "fill");
    return vm;
  };
  const std::string running = filled("sticky", "0");
  const std::string kept = filled("persistent", "0");
  const std::string recent = filled("sticky", "5");
  const std::string stale = filled("sticky", "5");
  const std::string humble = filled("sticky", "4");
  rig.tell_vmm(recent, "write");
  for (const std::string& vm : {kept, recent, stale, humble}) {
    node.ramet({"suspend", vm});
  }

  const Words writers = node.fork(rig.vm, 4);
  const Words victims = {humble, stale, recent};
  for (size_t index = 0; index < victims.size(); ++index) {
    rig.tell_vmm(writers[index], "fill");
    eventually("one more was evicted", [&] { return node.list().size() < 10 - index; });
    CHECK(node.history(victims[index]).back() == "vmEvicted suspended storageQuota");
  }

  rig.tell_vmm(writers[3], "fill");
  CHECK(node.run({"create"}).err == containing("no sticky VM is left to evict"));
  CHECK(node.run({"snapshot", kept}).err == containing("storage.quota is 44 MiB"));
  CHECK(node.state(running) == "running");
  node.ramet({"suspend", writers[3]});
  node.ramet({"rm", writers[3]});
  CHECK(node.state(node.create()) == "running");
}

TEST_CASE("Below its floor of memory, a node suspends the least recently used VMs, and no more") {
  const ShortHost host(TestNode::with_test_vmm());
  const TestNode& node = host.node;
  const Words vms = node.fork(node.create(), 2);
  const std::string parent = node.inspect(vms[0])["parent"];
  Api(node).wait_until_settled();
  for (const std::string& vm : {vms[1], parent, vms[0]}) {
    node.shell(vm, "true");
  }
  std::ofstream(node.home() / "hold-store") << "";
  host.set_available(200 * kMiB);
  eventually("a VM was being suspended", [&] { return !host.in_state("suspending").empty(); });
  CHECK(node.run({"create"}).err == containing("admission.memory_floor"));
  host.set_available(8 * kGiB);
  fs::remove(node.home() / "hold-store");
  eventually("it was suspended", [&] { return host.in_state("suspended") == Words{vms[1]}; });
  CHECK(node.inspect(vms[1])["cause"] == "memoryPressure");

  // Here no suspension helps, so a wake is refused in the end.
  host.set_available(200 * kMiB);
  CHECK(node.run({"exec", vms[1], "--", "true"}).err == containing("no room for 1 VM"));
  CHECK(host.in_state("suspended").size() == 3);
  host.set_available(8 * kGiB);
  CHECK(node.shell(vms[1], "echo awake") == "awake");
}

TEST_CASE("With almost no memory left, guests stand still for as long as a suspension takes") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const ShortHost host(TestNode::with_freestanding_guest());
  Api api(host.node);
  const auto victim = FreestandingVm::create(api.client, 128 * kMiB);
  const auto other = victim.fork(1).vms.front();
  const auto info = api.client.call(api.client.vm(victim.id()).infoRequest());
  const auto vmm = static_cast<pid_t>(info.getInfo().getVmmPid());
  ::kill(vmm, SIGSTOP);
  host.set_available(10 * kMiB);
  eventually("they stood still", [&] {
    return read_file(host.node.home() / "node.log").find("stand still") != std::string::npos;
  });
  other.type('w');
  other.type("");
  host.set_available(8 * kGiB);
  ::kill(vmm, SIGCONT);
  const auto console = [&] {
    return std::string(
        view(bytes_of(api.client.call(api.client.vm(other.id()).readConsoleRequest()).getData())));
  };
  eventually("the other ran on", [&] { return console().ends_with("wrote 1\n"); });
  CHECK(read_file(host.node.home() / "node.log") == containing("the VMs run on"));
  CHECK(victim.ask('c') == "good 0");
}

}  // namespace
}  // namespace ramet::testing
