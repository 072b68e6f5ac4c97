#include "ramet/tests/cluster/guests.h"

namespace ramet::testing {
namespace {

std::string cells(uint64_t ram, uint64_t disk) {
  return concat("cells ", ram + (disk << 32));
}

struct Cramped : Guests {
  Cramped() : Guests(2) {}
};

TEST_CASE_METHOD(Guests, "A VM migrates in any state, with its memory, disk, labels and usage", "[moving]") {
  const FreestandingVm vm = make_on(0, 5);
  nodes[0].ramet({"set", vm.id(), "--label", "kept=yes"});
  vm.ask('w');
  vm.ask({'m', 0, 5});
  const auto moved = migrate(vm.id(), 1);
  CHECK(moved["vm"]["state"] == "running");
  CHECK(moved["vm"]["node"] == nodes.id(1));
  CHECK(moved["vm"]["labels"]["kept"] == "yes");
  CHECK(moved["pause_nanos"] > 0);
  const std::string before = vm.ask('s');

  vm.suspend();
  const auto usage_of_vm = [&] {
    return nlohmann::json::parse(nodes[1].ramet({"usage", "--json"}))["vms"][0]["cpu_seconds"];
  };
  const auto used = usage_of_vm();
  CHECK(migrate(vm.id(), 2)["vm"]["state"] == "suspended");
  CHECK(usage_of_vm() == used);
  CHECK(vm.ask('s') == before);

  nodes[0].ramet({"stop", vm.id()});
  CHECK(migrate(vm.id(), 0)["vm"]["state"] == "stopped");
  nodes[0].ramet({"start", vm.id()});
  CHECK(vm.ask('s') == cells(0, 5));
  // It has booted, so its CPU is known only from its first round.
  migrate(vm.id(), 1);
  CHECK(vm.ask('s') == cells(0, 5));
  CHECK(migrate(vm.id(), 1)["sent_bytes"] == 0);
  check_stores();

  vm.remove();
  for (size_t index = 0; index < nodes.size(); ++index) {
    eventually("only a template was left",
               [&] { return nlohmann::json::parse(nodes[index].ramet({"fsck", "--json"}))["layers"] <= 1; });
  }
}

TEST_CASE_METHOD(Guests, "No write is lost to a migration, even of a guest that is faster than the link",
                 "[moving]") {
  const FreestandingVm vm = make_on(0, 1);
  TestCluster::limit_rate(1, "300mbit");
  vm.type('b');
  const auto moved = migrate(vm.id(), 1);
  CHECK(moved["slowdown"] > 1);
  for (const size_t index : {2, 0, 2}) {
    migrate(vm.id(), index);
  }
  CHECK(vm.ask('v').starts_with("whole "));
}

TEST_CASE_METHOD(Guests,
                 "No scattered write is lost to a migration, with the kernel's log of writes or without",
                 "[moving]") {
  nodes[1].ramet({"down"});
  nodes[1].use_shim();
  replace_file(nodes[1].shim() / "no_userfaultfd", "");
  nodes[1].up();
  nodes.wait_until_whole();
  const FreestandingVm vm = make_on(0, 1);
  vm.ask('W');
  for (const size_t index : {1, 2, 0}) {
    Background migration(nodes[0].command({"migrate", vm.id(), "--to", nodes.id(index), "--json"}));
    eventually("it had moved", [&] {
      vm.type('A');
      return !migration.output_so_far().empty();
    });
    REQUIRE(migration.wait().code == 0);
  }
  eventually("the sources had freed its memory", [&] {
    return std::ranges::none_of(std::array{0, 1, 2}, [&](size_t index) {
      return std::ranges::any_of(processes_with("RAMET_HOME=" + nodes[index].home().string()),
                                 [](pid_t pid) { return process_name(pid) == "ramet-memory"; });
    });
  });
  CHECK(vm.ask('v').starts_with("whole "));
  CHECK(vm.ask('c') == "good 1");
}

TEST_CASE_METHOD(Guests, "A migration that is cancelled leaves the VM running where it was", "[moving]") {
  const FreestandingVm vm = make_on(0, 1);
  vm.ask('w');
  const pid_t vmm = nodes[0].inspect(vm.id())["vmm_pid"];
  const size_t files = nodes[1].count_files("files");
  TestCluster::limit_rate(1, "20mbit");
  Background migration(nodes[2].command({"migrate", vm.id(), "--to", nodes.id(1)}));
  eventually("bytes were arriving", [&] { return nodes[1].count_files("files") > files; });
  CHECK(nodes[2].state(vm.id()) == "migrating");
  CHECK(nodes[2].run({"migrate", vm.id()}).err == containing("migrating already"));
  CHECK(vm.fork(1).vms[0].ask('c') == "good 1");

  SECTION("by a call") {
    nodes[1].ramet({"migrate", "--cancel", vm.id()});
    CHECK(migration.wait().err == containing("was cancelled"));
  }
  SECTION("by its caller's end") {
    ::kill(migration.pid(), SIGINT);
  }
  eventually("it was running", [&] { return nodes[0].state(vm.id()) == "running"; });
  CHECK(nodes[0].inspect(vm.id())["vmm_pid"] == vmm);
  CHECK(vm.ask('c') == "good 1");
  eventually("the target kept nothing", [&] { return nodes[1].count_files("files") == files; });
  CHECK(nodes[0].run({"migrate", "--cancel", vm.id()}).err == containing("is not migrating"));
}

TEST_CASE_METHOD(Guests, "A migration that is under way doesn't end on a node that was drained meanwhile",
                 "[moving]") {
  const FreestandingVm vm = make_on(0, 1);
  vm.ask('w');
  const size_t files = nodes[1].count_files("files");
  TestCluster::limit_rate(1, "50mbit");
  Background migration(nodes[2].command({"migrate", vm.id(), "--to", nodes.id(1)}));
  eventually("bytes were arriving", [&] { return nodes[1].count_files("files") > files; });
  nodes[2].ramet({"drain", nodes.id(1)});
  TestCluster::limit_rate(1, "10gbit");
  CHECK(migration.wait().err == containing("is being drained"));
  CHECK(nodes.owner_of(vm.id()) == 0);
  CHECK(nodes[0].state(vm.id()) == "running");
  CHECK(vm.ask('c') == "good 1");
}

TEST_CASE_METHOD(Guests, "A fork goes to the node that has its parent's layers, and takes only its own",
                 "[moving]") {
  const FreestandingVm parent = make_on(0, 1);
  parent.ask('w');
  const FreestandingVm first = parent.fork(1).vms[0];
  CHECK(migrate(first.id(), 2)["sent_bytes"] > 100 * kMiB);
  const FreestandingVm second = parent.fork(1).vms[0];
  const auto moved = nlohmann::json::parse(nodes[0].ramet({"migrate", second.id(), "--json"}));
  CHECK(moved["vm"]["node"] == nodes.id(2));
  CHECK(moved["sent_bytes"] < 2 * kMiB);
  CHECK(second.ask('c') == "good 1");
  CHECK(nlohmann::json::parse(nodes[1].ramet({"tree", second.id(), "--json"})).dump() ==
        containing(first.id()));
}

TEST_CASE_METHOD(Trio, "A target that lacks the VM's CPU refuses before anything moves") {
  const std::string vm = nodes[0].create();
  const size_t target = (nodes.owner_of(vm) + 1) % 3;
  std::ofstream(nodes[target].home() / "lacks-cpu") << "ramet:incompatible: this host lacks AVX";
  const size_t files = nodes[target].count_files("files");
  CHECK(nodes[0].run({"migrate", vm, "--to", nodes.id(target)}).err ==
        containing("refuses: this host lacks AVX"));
  CHECK(nodes[target].count_files("files") == files);
  CHECK(nodes[0].history(vm) == Words{"vmCreated running request"});
  nodes[0].ramet({"migrate", vm});
  CHECK(nodes.owner_of(vm) == (target + 1) % 3);
  CHECK(nodes[0].run({"migrate", vm, "--to", "nowhere"}).err == containing("there is no node 'nowhere'"));
}

TEST_CASE_METHOD(Cramped, "What doesn't fit on its node goes to others, or is refused whole", "[moving]") {
  const FreestandingVm parent = make_on(0, 7);
  const std::string snapshot = nodes[0].snapshot(parent.id());
  CHECK(failure_of([&] { std::ignore = parent.fork(6); }).code == ErrorCode::NO_CAPACITY);
  CHECK(nodes[1].list().size() == 1);

  const auto forks = parent.fork(5).vms;
  std::set<std::string> generations;
  for (const FreestandingVm& fork : forks) {
    CHECK(nodes[2].inspect(fork.id())["parent"] == parent.id());
    CHECK(nodes[2].state(fork.id()) == "running");
    CHECK(fork.ask('s') == cells(7, 7));
    generations.insert(fork.ask('g'));
  }
  CHECK(generations.size() == 5);
  CHECK(failure_of([&] { api.client.call(api.client.tenant().createRequest()); }).code ==
        ErrorCode::NO_CAPACITY);

  // The parent's node fills up while it sleeps.
  parent.suspend();
  const std::string usurper = nodes[1].create();
  CHECK(failure_of([&] { parent.resume(); }).code == ErrorCode::NO_CAPACITY);
  const auto on_node = [&](size_t index) {
    return *std::ranges::find(forks, index, [&](const auto& fork) { return nodes.owner_of(fork.id()); });
  };
  const FreestandingVm second = on_node(1);
  on_node(2).suspend();
  CHECK(parent.ask('s') == cells(7, 7));
  CHECK(nodes.owner_of(parent.id()) == 2);

  second.remove();
  const std::string restored = nodes[2].create({"--snapshot", snapshot});
  CHECK(nodes.owner_of(restored) == 1);
  CHECK(guest(restored).ask('s') == cells(7, 7));
  check_stores();
}

TEST_CASE_METHOD(Trio, "A drain that is stuck says why, and goes on by itself after its node's restart") {
  const std::string vm = nodes.create_on(2);
  const auto drain_of_last = [&] {
    for (const auto& node : nlohmann::json::parse(nodes[0].ramet({"nodes", "--json"}))) {
      if (node["id"] == nodes.id(2)) {
        return node;
      }
    }
    return nlohmann::json();
  };
  for (const size_t target : {0, 1}) {
    std::ofstream(nodes[target].home() / "lacks-cpu") << "ramet:incompatible: this host lacks AVX";
  }
  CHECK(nodes[0].run({"drain", nodes.id(2)}).err == containing("lacks AVX"));
  eventually("the list had the reason",
             [&] { return drain_of_last()["drain"].dump() == containing("lacks AVX"); });
  CHECK(drain_of_last()["drained"] == false);

  nodes[2].ramet({"down"});
  fs::remove(nodes[0].home() / "lacks-cpu");
  nodes[2].up();
  eventually("it was drained", [&] { return drain_of_last()["drained"] == true; });
  CHECK(nodes.owner_of(vm) == 0);
}

TEST_CASE_METHOD(Guests, "After a drain, the node's home can be deleted, and all that it had still works",
                 "[moving]") {
  nodes[0].ramet({"drain", nodes.id(0)});
  nodes[0].ramet({"drain", nodes.id(1)});
  const FreestandingVm running = make_on(2, 1);
  const FreestandingVm suspended = running.fork(1).vms[0];
  suspended.ask({'m', 0, 2});
  suspended.suspend();
  const FreestandingVm stopped = make_on(2, 3);
  nodes[0].ramet({"stop", stopped.id()});
  std::ignore = nodes[0].snapshot(running.id(), {"--name", "first"});
  std::ignore = nodes[0].snapshot(stopped.id(), {"--name", "cold"});
  nodes[0].ramet({"repo", "create", "app"});
  nodes[0].ramet({"repo", "create", "empty"});
  push(0, "app", "before");
  const std::string url = nodes[0].value({"repo", "url", "app"});
  const auto create_once = [&] {
    auto request = api.client.tenant().createRequest();
    request.setIdempotencyKey("once");
    return std::string(api.client.call(request).getInfo().getId());
  };
  const std::string keyed = create_once();
  nodes[0].ramet({"rm", keyed});
  const auto usage = [&] {
    return nlohmann::json::parse(nodes[1].ramet({"usage", "--json"}))
        .at("total")
        .at("cpu_seconds")
        .get<double>();
  };
  const double used = usage();

  CHECK(nodes[0].run({"drain", nodes.id(2)}).err == containing("no other node"));
  nodes[0].ramet({"drain", "--undo", nodes.id(0)});
  nodes[0].ramet({"drain", "--undo", nodes.id(1)});
  CHECK(nlohmann::json::parse(nodes[0].ramet({"drain", nodes.id(2), "--json"}))["moved"] == 7);
  CHECK(nodes[0].run({"forget", nodes.id(2)}).err == containing("is up"));
  nodes[2].ramet({"down"});
  fs::remove_all(nodes[2].home() / "run");
  nodes.scrap(2);
  wait_until_unreachable(2, 0);
  CHECK(nodes[1].list().size() == 3);
  nodes[0].ramet({"forget", nodes.id(2)});
  CHECK(lines_of(nodes[1].ramet({"nodes"})).size() == 2);

  CHECK(nodes[1].state(running.id()) == "running");
  CHECK(running.ask('s') == cells(1, 1));
  CHECK(suspended.ask('s') == cells(2, 1));
  nodes[0].ramet({"start", stopped.id()});
  CHECK(stopped.ask('s') == cells(0, 3));
  CHECK(guest(nodes[1].create({"--snapshot", "first"})).ask('s') == cells(1, 1));
  CHECK(guest(nodes[1].create({"--snapshot", "cold"})).ask('s') == cells(0, 3));
  const WorkingCopy clone;
  CHECK(run_beside(0, clone.command({"pull", url, "main"})).code == 0);
  CHECK(read_file(clone.path() / "file") == "before");
  for (const char* repository : {"app", "empty"}) {
    push(1, repository, repository);
    CHECK(nodes[0].ramet({"repo", "show", repository, "file"}) == repository);
  }
  CHECK(failure_of(create_once).message == containing(keyed + ", and that is gone"));
  CHECK(usage() >= used);
}

}  // namespace
}  // namespace ramet::testing
