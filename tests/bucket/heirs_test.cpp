// Three nodes that share a bucket, of which one is lost.
#include "ramet/tests/bucket/backed_up.h"

#include <csignal>
#include <fstream>
#include "ramet/tests/cluster/trio.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

// A node that is cut off loses an S3 server too, but not a directory.
enum class Store { kServer, kDirectory };

struct Heirs {
  explicit Heirs(Store store = Store::kServer, const std::string& more = "", unsigned room = 100)
      : nodes(TestNode::with_freestanding_guest("") + room_for(room) + "[defaults]\nmemory = '128M'\n" +
                  impatient(),
              3),
        bucket(TestCluster::kEtcdHost) {
    section =
        bucket.config_for(store == Store::kServer ? bucket.url() : "file://" + directory.path().string());
    for (size_t index = 0; index < nodes.size(); ++index) {
      std::ofstream(nodes[index].home() / "ramet.toml", std::ios::app) << section << more;
    }
    nodes.up();
  }

  std::string make_on(size_t index, char value, const Words& options = {}) {
    std::string vm = nodes.create_on(index, options);
    write_cells(nodes[0], vm, value);
    return vm;
  }

  void wait_until_unreachable(size_t index) {
    eventually("the node was unreachable",
               [&] { return bucket_status(nodes[0], nodes.id(index)).is_null(); });
  }

  void kill(size_t index) {
    lose(nodes[index]);
    nodes.scrap(index);
    wait_until_unreachable(index);
  }

  // By id.
  json forget(size_t index, const Words& options = {}) {
    Words command = {"forget", nodes.id(index), "--json"};
    command.insert(command.end(), options.begin(), options.end());
    const json report = json::parse(nodes[0].ramet(command));
    json things;
    for (const auto& thing : report.at("things")) {
      things[thing.at("id").get<std::string>()] = thing;
    }
    return things;
  }

  TemporaryDirectory directory;
  TestCluster nodes;
  TestBucket bucket;
  std::string section;
};

TEST_CASE_METHOD(
    Heirs,
    "After a node is lost and forgotten, its suspended VMs are whole and the others at their checkpoints",
    "[bucket][heirs]") {
  const std::string suspended = make_on(2, 1, {"--name", "web"});
  const std::string snapshot = nodes[0].snapshot(suspended, {"--name", "early"});
  write_cells(nodes[0], suspended, 2);
  nodes[0].ramet({"suspend", suspended});
  const std::string running = make_on(2, 3);
  const std::string ephemeral = make_on(2, 4, {"--persistence", "ephemeral"});
  const std::string deleted = make_on(2, 5);
  const std::string bystander = make_on(1, 6);
  const std::string token = nodes[0].value({"token", "create", "--vm", running});
  nodes[0].ramet({"drain", nodes.id(1)});
  nodes[0].ramet({"drain", nodes.id(0)});
  nodes[2].ramet({"repo", "create", "app"});
  for (const size_t index : {0, 1}) {
    nodes[0].ramet({"drain", "--undo", nodes.id(index)});
  }
  nodes[0].ramet({"migrate", bystander, "--to", nodes.id(1)});
  const WorkingCopy copy;
  const std::string commit = copy.commit("file", "content");
  output_of(nodes[0].within(copy.command({"push", nodes[0].value({"repo", "url", "app"}), "main"})));
  nodes[0].ramet({"sync"});

  bucket.set_faults({{"drop", "request"}, {"method", "PUT"}});
  write_cells(nodes[0], running, 9);
  nodes[0].ramet({"rm", deleted});
  kill(2);
  bucket.set_faults({});
  CHECK(nodes[0].run({"sync"}).err == containing(nodes.id(2) + " is unreachable"));

  const json things = forget(2);
  CHECK(things.size() == 5);
  CHECK(things[ephemeral]["node"].is_null());
  CHECK(things[running]["was_running"] == true);
  CHECK(things[running]["state"].is_string());
  CHECK(things[suspended]["was_running"] == false);
  CHECK(nodes[1].list() == Words{suspended, running, bystander});
  CHECK(nodes[1].inspect("web")["id"] == suspended);
  CHECK(ask_woken(nodes[1], suspended, 's') == cells(2));
  CHECK(ask_woken(nodes[1], running, 's') == cells(3));
  CHECK(FreestandingVm::ask(nodes[1], bystander, 's') == cells(6));
  CHECK(FreestandingVm::ask(nodes[1], nodes[1].create({"--snapshot", "early"}), 's') == cells(1));
  CHECK(nodes[1].run_with_token(token, {"inspect", running}).code == 0);
  CHECK(nodes[1].ramet({"repo", "log", "app", "--json"}) == containing(commit));

  nodes[0].remove_all_vms();
  nodes[0].ramet({"rm", snapshot, "app"});
  for (const auto& each : json::parse(nodes[0].ramet({"token", "ls", "--json"}))) {
    nodes[0].ramet({"token", "revoke", each.at("id")});
  }
  nodes[0].ramet({"sync"});
  const Words left = bucket.names();
  CAPTURE(left);
  CHECK(left.size() == 2);
  CHECK(bucket.names("forgotten/" + nodes.id(2)).size() == 1);
}

TEST_CASE("A node that was only cut off stops its VMs before others run them, and ends them when it returns",
          "[bucket][heirs]") {
  const Store store = GENERATE(Store::kServer, Store::kDirectory);
  Heirs rig(store, "checkpoint_interval = '1s'\n");
  TestCluster& nodes = rig.nodes;
  const std::string vm = rig.make_on(2, 1, {"--name", "web"});
  const std::string token = nodes[0].value({"token", "create", "--vm", vm});
  nodes[0].ramet({"sync"});
  const pid_t old_vmm = nodes[0].inspect(vm).at("vmm_pid");

  TestCluster::cut(2);
  rig.wait_until_unreachable(2);
  std::ignore = rig.forget(2);
  CHECK(read_file(log_path(nodes[2].home())) == containing("all VMs stand still"));
  CHECK(nodes[2].run({"sync", vm}).code != 0);
  CHECK(nodes[2].run({"fork", vm}).code != 0);
  CHECK(ask_woken(nodes[0], vm, 's') == cells(1));
  write_cells(nodes[0], vm, 2);

  TestCluster::mend(2);
  nodes.wait_until_whole();
  CHECK_FALSE(is_alive(old_vmm));
  CHECK(nodes[2].list() == Words{vm});
  CHECK(nodes.owner_of("web", 2) != 2);
  CHECK(nodes[2].run_with_token(token, {"inspect", vm}).code == 0);
  CHECK(nodes[2].run({"fsck"}).code == 0);

  // It is a member like any other again.
  nodes[0].ramet({"migrate", vm, "--to", nodes.id(2)});
  CHECK(FreestandingVm::ask(nodes[2], vm, 's') == cells(2));
  write_cells(nodes[0], vm, 3);
  nodes[0].ramet({"sync"});
  rig.kill(2);
  std::ignore = rig.forget(2);
  CHECK(ask_woken(nodes[0], vm, 's') == cells(3));
}

TEST_CASE_METHOD(Heirs, "A forgotten node that is started again ends the VMs that have outlived it",
                 "[bucket][heirs]") {
  const std::string vm = make_on(2, 1);
  nodes[0].ramet({"sync"});
  const pid_t old_vmm = nodes[0].inspect(vm).at("vmm_pid");
  nodes[2].kill(SIGKILL);
  wait_until_unreachable(2);
  std::ignore = forget(2);
  write_cells(nodes[0], vm, 2);

  nodes[2].up();
  nodes.wait_until_whole();
  CHECK_FALSE(is_alive(old_vmm));
  CHECK(FreestandingVm::ask(nodes[2], vm, 's') == cells(2));
}

TEST_CASE_METHOD(Heirs,
                 "A VM whose new node is lost before it has sent it comes back from its old node's log",
                 "[bucket][heirs]") {
  const std::string moved = make_on(1, 1);
  nodes[0].ramet({"sync"});
  bucket.set_faults({{"drop", "request"}, {"path", nodes.id(2)}});
  nodes[0].ramet({"migrate", moved, "--to", nodes.id(2)});
  write_cells(nodes[0], moved, 2);
  nodes[0].ramet({"drain", nodes.id(1)});
  nodes[0].ramet({"drain", nodes.id(0)});
  const std::string unsent = nodes[0].create();
  nodes[0].ramet({"drain", "--undo", nodes.id(0)});
  kill(2);
  bucket.set_faults({});

  CHECK(nodes[0].run({"forget", nodes.id(2)}).err == containing("no copy (1, such as " + unsent));
  const json things = forget(2, {"--abandon"});
  CHECK(things[unsent]["node"].is_null());
  CHECK(ask_woken(nodes[0], moved, 's') == cells(1));
}

TEST_CASE("A VM that only the bucket has wakes on any node with room", "[bucket][heirs]") {
  Heirs rig(Store::kServer, "", 1);
  TestCluster& nodes = rig.nodes;
  const std::string vm = rig.make_on(2, 1);
  nodes[0].ramet({"suspend", vm});
  const std::string fork = nodes[0].fork(vm).at(0);
  write_cells(nodes[0], fork, 2);
  nodes[0].ramet({"sync"});
  rig.kill(2);
  std::ignore = rig.forget(2);
  REQUIRE(nodes.owner_of(vm) == nodes.owner_of(fork));

  CHECK(ask_woken(nodes[0], vm, 's') == cells(1));
  CHECK(ask_woken(nodes[0], fork, 's') == cells(2));
  CHECK(nodes.owner_of(vm) != nodes.owner_of(fork));
}

TEST_CASE_METHOD(Heirs, "A node that was lost together with etcd's data is forgotten, and loses nothing",
                 "[bucket][heirs]") {
  const std::string vm = make_on(2, 1);
  nodes[0].ramet({"sync"});
  kill(2);
  nodes.wipe_etcd();
  nodes.start_etcd();
  Result forgotten;
  eventually("etcd was full again", [&] {
    forgotten = nodes[0].run({"forget", nodes.id(2)});
    return forgotten.code == 0;
  });
  CHECK(forgotten.out == containing(vm));
  CHECK(ask_woken(nodes[0], vm, 's') == cells(1));
}

TEST_CASE_METHOD(Heirs, "A forget that fails midway loses nothing, and can be repeated", "[bucket][heirs]") {
  const std::string vm = make_on(2, 1);
  nodes[0].ramet({"sync"});
  kill(2);
  for (const char* step : {"/begun", "/hold.", "/logs/", "/done"}) {
    bucket.set_faults({{"method", "PUT"}, {"path", step}, {"status", 403}, {"code", "AccessDenied"}});
    CHECK(nodes[0].run({"forget", nodes.id(2)}).err == containing("AccessDenied"));
  }
  bucket.set_faults({});
  std::ignore = forget(2);
  nodes[0].ramet({"sync"});
  CHECK(ask_woken(nodes[0], vm, 's') == cells(1));
}

TEST_CASE_METHOD(Heirs, "VMs run on without etcd, and without the bucket, and stand still without both",
                 "[bucket][heirs]") {
  const std::string vm = make_on(1, 1);
  const auto has_no_etcd = [&] {
    return nodes[1].ramet({"nodes", "--json"}) != containing("\"reaches_etcd\": true");
  };
  nodes.kill_etcd();
  eventually("etcd was missed", has_no_etcd);
  nodes[1].ramet({"down"});
  nodes[1].up();
  write_cells(nodes[1], vm, 2);
  nodes[1].ramet({"sync", vm});

  bucket.set_faults({{"drop", "request"}});
  eventually("the VMs stood still",
             [&] { return read_file(log_path(nodes[1].home())) == containing("stand still"); });
  CHECK(nodes[1].run({"suspend", vm}).err == containing("neither etcd nor its bucket"));
  nodes.start_etcd();
  nodes.wait_until_whole();
  CHECK(FreestandingVm::ask(nodes[1], vm, 's') == cells(2));
  nodes[1].ramet({"suspend", vm});
}

TEST_CASE_METHOD(Heirs,
                 "A whole cluster is recovered into a new one, and a dropped VM moves without its bytes",
                 "[bucket][heirs]") {
  Words vms;
  for (size_t index = 0; index < 3; ++index) {
    vms.push_back(make_on(index, static_cast<char>(index + 1)));
  }
  FreestandingVm::ask(nodes[0], vms[0], 'n');
  nodes[0].ramet({"sync"});
  const auto sent = [&] { return bucket_status(nodes[0], nodes.id(1))["sent_bytes"].get<uint64_t>(); };
  const uint64_t before = sent();
  nodes[0].ramet({"migrate", vms[0], "--to", nodes.id(1)});
  write_cells(nodes[0], vms[0], 4);
  const std::string token = nodes[1].value({"token", "create"});
  nodes[0].ramet({"sync"});
  CHECK(sent() - before < 2 * kMiB);
  for (size_t index = 0; index < 3; ++index) {
    lose(nodes[index]);
    nodes.scrap(index);
  }

  const TestNode back(with_small_guests() + section);
  back.ramet({"recover", "--nodes", "2"});
  CHECK(lines_of(back.run_with_token(token, {"ls"}).out) == vms);
  const Words ids = lines_of(back.ramet({"nodes"}));
  const std::string other = ids.at(back.inspect(vms[0])["node"] == ids.at(0) ? 1 : 0);
  back.ramet({"sync"});
  CHECK(json::parse(back.ramet({"migrate", vms[0], "--to", other, "--json"}))["sent_bytes"] < kMiB);
  back.ramet({"sync"});
  CHECK(ask_woken(back, vms[0], 's') == cells(4));
  CHECK(FreestandingVm::ask(back, vms[0], 'N') == "noise 1");
  CHECK(ask_woken(back, vms[2], 's') == cells(3));
}

}  // namespace
}  // namespace ramet::testing
