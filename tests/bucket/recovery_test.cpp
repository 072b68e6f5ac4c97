#include "ramet/storage/catalog/catalog.h"
#include "ramet/tests/bucket/backed_up.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

TEST_CASE_METHOD(BackedUp, "All that was synced comes back in an empty home, with the same ids", "[bucket]") {
  const std::string id = json::parse(node.ramet({"up", "--json"})).at("id");
  node.ramet({"tenant", "set", "acme", "--vms", "7"});
  const std::string token = node.value({"token", "create", "--tenant", "acme"});
  const std::string revoked = node.value({"token", "create", "--tenant", "acme"});
  const std::string suspended = make_vm(1, {"--name", "web", "--label", "owner=doe", "--tenant", "acme"});
  const std::string snapshot = node.snapshot(suspended, {"--name", "early"});
  write_cells(node, suspended, 2);
  const std::string running = node.fork(suspended).at(0);
  write_cells(node, running, 3);
  node.ramet({"suspend", suspended});
  const std::string stopped = make_vm(4);
  FreestandingVm::ask(node, stopped, 'f');
  node.ramet({"stop", "--timeout", "0", stopped});
  const std::string deleted = make_vm(5);
  const std::string ephemeral = make_vm(6, {"--persistence", "ephemeral"});
  const WorkingCopy copy;
  const std::string url = host_repository(node, "app", "first");
  copy.git({"pull", "--quiet", url, "main"});
  node.ramet({"sync"});

  const std::string commit = copy.commit("file", random_text(5 * kMiB, 1));
  copy.git({"push", "--quiet", url, "HEAD:refs/heads/feature"});
  node.ramet({"rm", deleted});
  node.ramet({"token", "revoke", json::parse(node.ramet({"token", "ls", "--json"})).at(1).at("id")});
  const std::string preview = node.value({"url", suspended, "80"});
  node.ramet({"sync"});
  CHECK(node.run({"sync", ephemeral}).err == containing("is ephemeral"));
  write_cells(node, running, 9);

  const TestNode& back = recover();
  CHECK(json::parse(back.ramet({"up", "--json"})).at("id") == id);
  CHECK(back.list() == Words{suspended, running, stopped});
  CHECK(back.inspect(suspended)["labels"] == json{{"owner", "doe"}});
  CHECK(back.inspect(suspended)["bucket"]["missing_bytes"] > 0);
  CHECK(back.inspect(running)["reason"].get<std::string>() == containing("its last checkpoint"));
  CHECK(json::parse(back.ramet({"tree", "--json", running})).size() == 2);
  CHECK(json::parse(back.ramet({"tenant", "ls", "--json"})).at(0).at("quota").at("vms") == 7);
  CHECK(back.run_with_token(token, {"inspect", "web"}).out == containing(suspended));
  CHECK(back.run_with_token(revoked, {"ls"}).code != 0);
  CHECK(back.value({"url", suspended, "80"}).ends_with(preview.substr(preview.find('?'))));

  CHECK(ask_woken(back, suspended, 's') == cells(2));
  CHECK(ask_woken(back, running, 's') == cells(3));
  back.ramet({"start", stopped});
  CHECK(FreestandingVm::ask(back, stopped, 's') == concat("cells ", uint64_t{4} << 32));
  CHECK(FreestandingVm::ask(back, back.create({"--snapshot", snapshot, "--tenant", "acme"}), 's') ==
        cells(1));
  const WorkingCopy clone;
  const std::string new_url = back.value({"repo", "url", "app"});
  clone.git({"pull", "--quiet", new_url, "feature"});
  CHECK(clone.git({"rev-parse", "HEAD"}) == commit);
  clone.commit("more", "more");
  clone.git({"push", "--quiet", new_url, "HEAD:main"});
  CHECK(back.run({"fsck"}).code == 0);

  back.remove_all_vms();
  back.remove_all_snapshots();
  back.ramet({"rm", "app"});
  back.ramet({"tenant", "rm", "acme"});
  for (const auto& each : json::parse(back.ramet({"token", "ls", "--json"}))) {
    back.ramet({"token", "revoke", each.at("id")});
  }
  back.ramet({"sync"});
  CHECK(bucket.names() == Words{storage::kMarkerName});
}

TEST_CASE_METHOD(BackedUp, "No guest's bytes, label, name or password can be found in the bucket",
                 "[bucket]") {
  ::setenv("MODEL_KEY", "password-of-the-model", 1);
  const std::string vm =
      make_vm('Q', {"--name", "name-of-the-vm", "--label", "owner=label-of-the-vm", "--grant-service",
                    "model=http://server.test/keyed", "--key-env=MODEL_KEY"});
  FreestandingVm::ask(node, vm, 'n');
  host_repository(node, "name-of-the-repository", "content");
  node.ramet({"suspend", vm});
  node.ramet({"sync"});

  // Noise doesn't compress, so only encryption hides it. This is the middle of the largest layer.
  const std::vector<fs::path> files(fs::directory_iterator(node.home() / "files"), {});
  const std::string layer =
      read_file(std::ranges::max(files, {}, [](const auto& path) { return fs::file_size(path); }));
  const std::string noise = layer.substr(layer.size() / 2, 16);
  REQUIRE(std::set(noise.begin(), noise.end()).size() > 8);
  uint64_t bytes = 0;
  for (const std::string& name : bucket.names()) {
    const std::string all = name + bucket.objects().get(name).value();
    bytes += all.size();
    for (const std::string& secret :
         {noise, std::string(16, 'Q'), vm, std::string("of-the-"), std::string("RAMETLYR")}) {
      CHECK_FALSE(all.find(secret) != std::string::npos);
    }
  }
  CHECK(bytes > 16 * kMiB);

  const TestNode& back = recover();
  CHECK(ask_woken(back, vm, 'N') == "noise 1");
  back.ramet({"down"});
  const storage::Catalog catalog(back.home());
  CHECK(catalog.vault().password_of(catalog.vm(VmId(vm))->getGrants()[0]) ==
        containing("password-of-the-model"));
}

TEST_CASE("A running VM is sent at each interval, unasked", "[bucket]") {
  BackedUp rig("checkpoint_interval = '1s'\n");
  const std::string vm = rig.make_vm(1);
  write_cells(rig.node, vm, 2);
  const int64_t written = unix_nanos_now();
  {
    Api api(rig.node);
    eventually("a checkpoint was sent", [&] {
      return api.client.call(api.client.vm(vm).infoRequest()).getInfo().getBucket().getStateUnixNanos() >
             written;
    });
  }
  CHECK(ask_woken(rig.recover(), vm, 's') == cells(2));
}

TEST_CASE("Checkpoints don't keep an idle VM awake, and a node that is ended sends its last changes",
          "[bucket]") {
  BackedUp rig("checkpoint_interval = '1s'\n");
  const std::string idle = rig.make_vm(1, {"--idle-timeout", "4s"});
  eventually("it was suspended", [&] { return rig.node.state(idle) == "suspended"; });
  const std::string busy = rig.make_vm(2);
  CHECK(rig.node.run({"down"}).err != containing("lacks"));
  CHECK(ask_woken(rig.recover(), busy, 's') == cells(2));
}

TEST_CASE_METHOD(BackedUp, "Only what is new is sent, also after merges, forks and a restart", "[bucket]") {
  const auto sent = [&] { return bucket_status(node)["sent_bytes"].get<uint64_t>(); };
  const std::string vm = make_vm(1);
  node.ramet({"sync"});
  for (int round = 1; round <= 5; ++round) {
    const uint64_t before = sent();
    ask_woken(node, vm, 'n');
    node.ramet({"suspend", vm});
    node.ramet({"sync", vm});
    Api(node).wait_until_settled();
    node.ramet({"sync"});
    CHECK(sent() - before > 16 * kMiB);
    CHECK(sent() - before < 17 * kMiB);
  }
  const uint64_t before = sent();
  const Words forks = node.fork(vm, 5);
  node.ramet({"sync"});
  CHECK(sent() - before < kMiB);
  node.ramet({"down"});
  node.up();
  node.ramet({"sync"});
  CHECK(sent() < kMiB);

  const TestNode& back = recover();
  CHECK(bucket_status(back)["fetched_bytes"] < kMiB);
  CHECK(ask_woken(back, vm, 'N') == "noise 5");
  CHECK(ask_woken(back, forks.back(), 'N') == "noise 5");
  CHECK(bucket_status(back)["fetched_bytes"] < 82 * kMiB);
  back.ramet({"sync"});
  CHECK(bucket_status(back)["sent_bytes"] < kMiB);
}

TEST_CASE_METHOD(BackedUp, "Two nodes that are given one prefix refuse to share it", "[bucket]") {
  const std::string vm = make_vm(1);
  node.ramet({"sync"});
  const Words before = bucket.names();

  const TestNode stranger(config());
  CHECK(stranger.run({"up"}).err == containing("belongs to another node or cluster"));
  CHECK(stranger.run({"up", "--nodes", "1"}).code == 0);
  std::ignore = stranger.create();
  CHECK(stranger.run({"sync"}).err == containing("belongs to another node or cluster"));
  CHECK(stranger.run({"doctor"}).out == containing("belongs to another node or cluster"));
  CHECK(bucket.names() == before);
  CHECK(node.run({"recover"}).err == containing("needs an empty home"));

  const TemporaryDirectory elsewhere;
  const TestNode keyless(
      concat(with_small_guests(), "[bucket]\nurl = '", bucket.url(), "'\nkey_file = ", elsewhere / "key"));
  CHECK(keyless.run({"recover"}).err == containing("there is no bucket.key_file"));
  replace_file(elsewhere / "key", std::string(64, 'a'));
  CHECK(keyless.run({"recover"}).err == containing("was made with another key"));
  node.ramet({"sync", vm});
}

TEST_CASE_METHOD(BackedUp,
                 "A node that is still up when its bucket is recovered stops its VMs and sends no more",
                 "[bucket]") {
  const std::string vm = make_vm(1);
  node.ramet({"sync"});
  heir.emplace(config()).ramet({"recover"});
  write_cells(*heir, vm, 2);
  heir->ramet({"sync"});

  CHECK(node.run({"sync"}).err == containing("`ramet recover` has given this node's VMs to another home"));
  eventually("its VMs stood still",
             [&] { return read_file(log_path(node.home())) == containing("all VMs stand still"); });
  CHECK(node.run({"suspend", vm}).err == containing("to another home"));
  CHECK(node.run({"create"}).err == containing("to another home"));
  lose(*heir);
  CHECK(ask_woken(recover(), vm, 's') == cells(2));
}

TEST_CASE(
    "A directory serves as a bucket, and nothing is written to the mount point of a disk that is away") {
  const TemporaryDirectory disk;
  const std::string config = concat(TestNode::with_test_vmm(), "[bucket]\nurl = 'file://",
                                    disk.path().native(), "/my bucket'\nkey_file = ", disk / "key");
  const TestNode node(config);
  CHECK(node.run({"up"}).err == containing("keep a copy on another machine"));
  const std::string vm = node.create();
  node.ramet({"sync"});

  fs::rename(disk / "my bucket", disk / "away");
  fs::create_directory(disk / "my bucket");
  node.ramet({"suspend", vm});
  CHECK(node.run({"sync"}).err == containing("ramet-bucket"));
  CHECK(fs::is_empty(disk / "my bucket"));
  fs::rename(disk / "away", disk / "my bucket");
  node.ramet({"sync"});

  lose(node);
  const TestNode back(config);
  back.ramet({"recover"});
  CHECK(back.shell(vm, "echo here") == "here");
  back.ramet({"rm", vm});
  back.ramet({"sync"});
  CHECK(std::vector<fs::path>(fs::directory_iterator(disk / "my bucket"), {}).size() == 1);
}

TEST_CASE("A VM from a spec comes back, and the cached steps are not sent") {
  const TemporaryDirectory disk;
  const std::string config = concat(TestNode::with_test_vmm(), "[bucket]\nurl = 'file://",
                                    disk.path().native(), "/bucket'\nkey_file = ", disk / "key");
  const TestNode node(config);
  node.up();
  REQUIRE(node.run({"create", "--name", "built", "--spec", "-"}, "setup = ['true', 'true; true']").code == 0);
  node.ramet({"sync"});
  CHECK(bucket_status(node)["problem"].is_null());

  lose(node);
  const TestNode back(config);
  back.ramet({"recover"});
  CHECK(back.shell("built", "echo here") == "here");
  REQUIRE(back.run({"create", "--name", "second", "--spec", "-"}, "setup = 'true'").code == 0);
  back.ramet({"rm", "built", "second"});
  back.ramet({"sync"});
  CHECK(std::vector<fs::path>(fs::directory_iterator(disk / "bucket"), {}).size() == 1);
  back.ramet({"cache", "clear"});
  back.ramet({"sync"});
}

void copy_prefix(const TestBucket& bucket, const std::string& url) {
  const auto copy = storage::open_store(TestBucket::settings_for(url), {3, std::chrono::minutes(1)});
  for (const std::string& name : bucket.names()) {
    copy->put(name, bytes_of(std::string_view(bucket.objects().get(name).value())));
  }
}

TEST_CASE_METHOD(BackedUp, "A copy on which a recovery was rehearsed is never mistaken for the original",
                 "[bucket]") {
  const std::string url = bucket.direct_url() + "-copy";
  const std::string vm = make_vm(1);
  node.ramet({"suspend", vm});
  node.ramet({"sync"});
  copy_prefix(bucket, url);
  const TestNode rehearsal(with_small_guests() + bucket.config_for(url));
  rehearsal.ramet({"recover"});
  rehearsal.ramet({"down"});

  SECTION("A second copy over it is refused, since the rehearsal's logs would hide the new ones") {
    std::ignore = make_vm(2);
    node.ramet({"sync"});
    copy_prefix(bucket, url);
    const TestNode second(with_small_guests() + bucket.config_for(url));
    CHECK(second.run({"recover"}).err == containing("copy it to an empty prefix"));
  }
  SECTION("The rehearsal's home doesn't take the original over") {
    std::ofstream(rehearsal.home() / "ramet.toml") << config();
    CHECK(rehearsal.run({"up"}).err == containing("is no copy of " + url));
    node.ramet({"sync"});
    rehearsal.ramet({"down"});
  }
}

TEST_CASE("Without a bucket, sync and recover say what is missing") {
  const TestNode node(TestNode::with_test_vmm());
  CHECK(node.run({"recover"}).err == containing("set bucket.url"));
  node.up();
  const std::string vm = node.create();
  CHECK(node.run({"sync"}).err == containing("has no bucket"));
  CHECK(node.run({"sync", vm}).err == containing("has no bucket"));
  CHECK(node.inspect(vm)["bucket"].is_null());
}

}  // namespace
}  // namespace ramet::testing
