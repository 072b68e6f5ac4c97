#include <csignal>

#include "ramet/storage/catalog/catalog.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

size_t count_entries(const std::string& directory) {
  return std::distance(fs::directory_iterator(directory), {});
}

TEST_CASE_METHOD(StandIn, "A fork that fails half way leaves nothing, and the parent runs on") {
  Api(node).wait_until_settled();
  const size_t files = node.count_files("files");
  const size_t endpoints = node.count_files("run");
  set_fault("fail-spawn", "3");
  CHECK(node.run({"fork", vm, "--count", "5"}).err == containing("refuses"));
  CHECK(node.list() == Words{vm});
  eventually("the forks were cleared away", [&] { return node.count_files("run") == endpoints; });
  // The parent keeps the file that its next cut will need.
  CHECK(node.count_files("files") == files + 1);
  clear_fault("fail-spawn");
  CHECK(node.fork(vm, 5).size() == 5);
}

TEST_CASE("A node without room for all the forks makes none") {
  const StandIn rig("[admission]\novercommit = 0.9\n");
  const Result refused = rig.node.run({"fork", rig.node.create({"--memory", "1G"}), "--count", "1000"});
  CHECK(refused.code == 1);
  CHECK(refused.err == containing("no room for 1000 VMs"));
  CHECK(rig.node.list().size() == 2);
}

TEST_CASE_METHOD(StandIn, "A dead VMM fails its VM, with the reason, and harms no other") {
  const std::string fork = node.fork(vm).front();
  Background waiting(node.command({"exec", vm, "--", "sh", "-c", "echo up; while echo; do sleep 0.1; done"}));
  eventually("the command ran", [&] { return !waiting.output_so_far().empty(); });
  ::kill(vmm_of(vm), SIGKILL);

  CHECK(waiting.wait().err == containing("has failed: the VMM was killed"));
  eventually("it failed", [&] { return node.state(vm) == "failed"; });
  CHECK(node.inspect(vm)["reason"].get<std::string>() == containing("killed"));
  CHECK(node.run({"exec", vm, "--", "true"}).err == containing("is failed"));
  CHECK(node.run({"fork", vm}).err == containing("is failed"));
  CHECK(node.shell(fork, "echo alive") == "alive");
}

TEST_CASE_METHOD(StandIn, "A reboot leaves a VM running, from any state, even an ephemeral one") {
  const std::string ephemeral = node.create({"--persistence", "ephemeral"});
  const pid_t first = vmm_of(ephemeral);
  node.ramet({"reboot", ephemeral});
  CHECK(node.history(ephemeral) == Words{"vmCreated running request", "vmChangedState stopped request",
                                         "vmChangedState starting request",
                                         "vmChangedState running request"});
  CHECK(vmm_of(ephemeral) != first);

  for (const char* command : {"suspend", "stop"}) {
    for (const char* grace : {"0", "1m"}) {
      node.ramet({command, vm});
      node.ramet({"reboot", vm, "--timeout", grace});
      CHECK(node.state(vm) == "running");
    }
  }
  CHECK(Api(node).node_info()->getRunningVms() == 2);
  CHECK(node.run({"reboot", vm, "--timeout", "400d"}).err == containing("365 days"));
}

TEST_CASE_METHOD(StandIn, "A guest that powers off is stopped") {
  tell_vmm(vm, "off");
  eventually("it stopped", [&] { return node.state(vm) == "stopped"; });
  CHECK(node.run({"exec", vm, "--", "true"}).err == containing("is stopped"));
}

TEST_CASE_METHOD(StandIn, "VMs outlive their node, and the next one finds out what became of them") {
  const std::string doomed = node.fork(vm).front();
  const pid_t survivor = vmm_of(vm);
  const pid_t victim = vmm_of(doomed);
  node.kill(GENERATE(SIGKILL, SIGTERM));
  ::kill(victim, SIGKILL);
  eventually("the VMM ended", [&] { return !is_alive(victim); });
  node.up();
  CHECK(node.state(doomed) == "failed");
  CHECK(vmm_of(vm) == survivor);
  CHECK(node.shell(node.fork(vm).front(), "echo alive") == "alive");
}

TEST_CASE_METHOD(StandIn, "A node that dies during a cut loses no disk layer") {
  tell_vmm(vm, "write");
  set_fault("hold-cut");
  Background forking(node.command({"fork", vm}));
  eventually("the cut was made", [&] { return fs::exists(node.home() / "cut-held"); });
  const size_t files = node.count_files("files");
  node.kill(SIGKILL);
  clear_fault("hold-cut");
  CHECK(forking.wait().code == 1);

  node.up();
  CHECK(node.list() == Words{vm});
  CHECK(node.count_files("files") == files);
  node.kill(SIGTERM);
  const storage::Catalog catalog(node.home());
  CHECK(catalog.chain(view(catalog.vm(VmId(vm))->getDisk())).size() == 1);
}

TEST_CASE("A VMM that doesn't answer gets a deadline, and its VM can still be deleted") {
  const StandIn rig("[deadlines]\nanswer = '2s'\n");
  const pid_t vmm = rig.vmm_of(rig.vm);
  ::kill(vmm, SIGSTOP);
  CHECK(rig.node.run({"fork", rig.vm}).err == containing("did not pause within 2 s"));
  rig.node.ramet({"rm", rig.vm});
  eventually("the VMM ended", [&] { return !is_alive(vmm); });
}

TEST_CASE("A VMM that hangs while its node starts holds nothing up, and doesn't survive its deletion") {
  const StandIn rig("[deadlines]\nanswer = '2s'\n");
  const pid_t vmm = rig.vmm_of(rig.vm);
  rig.node.kill(SIGKILL);
  ::kill(vmm, SIGSTOP);
  rig.node.up();
  CHECK(rig.node.state(rig.vm) == "running");
  rig.node.ramet({"rm", rig.vm});
  ::kill(vmm, SIGCONT);
  eventually("the VMM ended", [&] { return !is_alive(vmm); });
}

TEST_CASE_METHOD(StandIn, "Down suspends the VMs, and a command wakes one") {
  const pid_t vmm = vmm_of(vm);
  node.ramet({"down"});
  eventually("the VMM ended", [&] { return !is_alive(vmm); });
  node.up();
  CHECK(node.state(vm) == "suspended");
  Background other(node.command({"exec", vm, "--", "true"}));
  CHECK(node.shell(vm, "echo awake") == "awake");
  CHECK(other.wait().code == 0);
  CHECK(node.state(vm) == "running");
}

TEST_CASE_METHOD(StandIn, "If snapshots can't be written, forks run on and the node refuses to go down") {
  set_fault("fail-store");
  const std::string fork = node.fork(vm).front();
  CHECK(node.run({"down"}).err == containing("disk is full"));
  CHECK(node.state(vm) == "running");
  CHECK(node.shell(node.fork(fork).front(), "echo alive") == "alive");
  clear_fault("fail-store");
  CHECK(node.run({"down"}).code == 0);
}

TEST_CASE_METHOD(StandIn, "A damaged template is made again") {
  node.ramet({"rm", vm});
  node.ramet({"down"});
  for (const auto& entry : fs::directory_iterator(node.home() / "files")) {
    if (entry.file_size() > kPageBytes) {
      File::open(entry.path(), O_WRONLY).write_at(kPageBytes, bytes_of(std::string_view("damage")));
    }
  }
  node.up();
  CHECK(node.state(node.create()) == "running");
  CHECK(read_file(node.home() / "node.log") == containing("fails its checksum"));
}

TEST_CASE_METHOD(StandIn, "A burst of suspensions, in which many actors end at once, is answered") {
  Api api(node);
  for (int round = 0; round < 5; ++round) {
    kj::Vector<kj::Promise<void>> suspensions;
    for (const std::string& fork : node.fork(vm, 100)) {
      suspensions.add(done(api.client.vm(fork).suspendRequest().send()));
    }
    kj::joinPromises(suspensions.releaseAsArray()).wait(api.io.waitScope);
  }
  CHECK(node.list({"--state", "suspended"}).size() == 500);
}

TEST_CASE_METHOD(StandIn, "Creating, forking and deleting 500 VMs leaves nothing behind") {
  node.ramet({"rm", vm});
  const auto usage = [&] {
    return std::tuple(count_entries(concat("/proc/", node.pid(), "/fd")),
                      count_entries(concat("/proc/", node.pid(), "/task")), node.count_files("files"),
                      node.count_files("run"));
  };
  node.await_spare();
  const auto before = usage();
  set_fault("hold-store");
  for (int round = 0; round < 10; ++round) {
    const std::string root = node.create();
    tell_vmm(root, "write");
    const Words forks = node.fork(node.fork(root, 9).front(), 40);
    CHECK(forks.size() == 40);
    clear_fault("hold-store");
    node.ramet({"rollback", forks[0], node.snapshot(forks[1])});
    node.ramet({"suspend", forks[2]});
    node.ramet({"stop", forks[3]});
    set_fault("hold-store");
    node.remove_all_snapshots();
    node.remove_all_vms();
  }
  eventually("all was given back", [&] {
    const auto now = usage();
    return std::get<0>(now) <= std::get<0>(before) && std::get<1>(now) <= std::get<1>(before) &&
           std::get<2>(now) == std::get<2>(before) && std::get<3>(now) == 0;
  });
  Api api(node);
  CHECK(api.client.call(api.client.node().infoRequest()).getInfo().getCommittedMemoryBytes() == 0);
}

}  // namespace
}  // namespace ramet::testing
