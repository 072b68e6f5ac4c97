// Nobody can take the last of a node's disk, and what is deleted gives its space back.

#include <sys/stat.h>

#include <atomic>

#include "ramet/actors/host/disk_space.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/rig/in_thread.h"
#include "ramet/tests/rig/small_disk.h"
#include "ramet/tests/rig/working_copy.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

const Words kSmall = {"--memory", "128M"};

bool has_small_disks_or_skips() {
  return holds_or_skips(SmallDisk::is_possible(), "this needs root, and a loop device") && has_kvm_or_skips();
}

// The guest's console, which has its answer to a command that was only typed.
bool has_said(const TestNode& node, const std::string& vm, const std::string& text) {
  return node.ramet({"logs", vm}).find(text) != std::string::npos;
}

TEST_CASE("At the disk's floor a writer is held, a quiet VM goes on, and the node can still be run") {
  if (!has_small_disks_or_skips()) {
    return;
  }
  const SmallDisk disk(700 * kMiB);
  const TestNode node(TestNode::with_freestanding_guest(), disk.path());
  node.up();
  const std::string writer = node.create(kSmall);
  const std::string quiet = node.create(kSmall);
  Api(node).wait_until_settled();
  const uint64_t floor = Api(node).node_info()->getDiskFloorBytes();
  REQUIRE(floor > 256 * kMiB);
  File filler = disk.fill_up_to(floor + 16 * kMiB);

  FreestandingVm::type(node, writer, 'y');
  eventually("the writer was held", [&] { return node.state(writer) == "held"; });
  CHECK(node.inspect(writer)["cause"] == "diskSpace");
  CHECK(node.history(writer).back() == "vmChangedState held diskSpace");
  CHECK(node.run({"doctor"}).out == containing("so guests' writes wait"));
  {
    Api api(node);
    const FreestandingVm guest(api.client, quiet);
    CHECK(guest.ask({'d', 0, 7}) == "disk 0");
    CHECK(guest.ask('f') == "flush 0");
  }
  CHECK(node.state(quiet) == "running");
  for (const Words& command :
       {Words{"snapshot", quiet}, {"fork", quiet}, {"create", "--memory", "128M"}, {"repo", "create"}}) {
    CHECK(node.run(command).err == containing("no room on the node's disk"));
  }

  SECTION("it goes on when there is room") {
    node.kill(SIGKILL);
    node.up();
    filler = {};
    eventually("it had written all", [&] { return has_said(node, writer, "filled "); });
    CHECK(has_said(node, writer, "filled 0"));
    eventually("it ran again", [&] { return node.state(writer) == "running"; });
  }
  SECTION("it can be suspended with all its memory, and loses no write") {
    CHECK(FreestandingVm::ask(node, quiet, 'w') == "wrote 1");
    node.ramet({"down"});
    node.up();
    node.ramet({"rm", quiet});
    filler = {};
    node.ramet({"resume", writer});
    eventually("it had written all", [&] { return has_said(node, writer, "filled "); });
    CHECK(has_said(node, writer, "filled 0"));
  }
  SECTION("rights can be revoked, and a suspended VM shut down") {
    node.ramet({"suspend", quiet});
    const File more = disk.fill_up_to(100 * kMiB);
    node.ramet({"url", writer, "--revoke"});
    node.ramet({"set", writer, "--egress", "none"});
    CHECK(node.run({"resume", quiet}).err == containing("no room on the node's disk"));
    CHECK(node.run({"reboot", quiet}).err == containing("no room on the node's disk"));
    node.ramet({"stop", quiet, "--timeout", "100ms"});
  }
  SECTION("changes don't use up the room for deletions") {
    for (int count = 0; count < 400; ++count) {
      node.ramet({"set", quiet, "--label", concat("count=", count)});
    }
    node.ramet({"stop", writer, "--timeout", "0"});
    node.ramet({"rm", writer});
  }
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE("A tenant that writes far past its quota is held, until the quota is raised") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const TestNode node(TestNode::with_freestanding_guest());
  node.up();
  node.ramet({"tenant", "set", "acme", "--storage", "16M"});
  const Words huge = {"--tenant", "acme", "--memory", "128M", "--disk", "1T"};
  const Words writers = {node.create(huge), node.create(huge)};
  Api api(node);
  for (const std::string& vm : writers) {
    FreestandingVm(api.client, vm).type('y');
  }
  const auto have_finished = [&] {
    return std::ranges::all_of(writers, [&](const auto& vm) { return has_said(node, vm, "filled 0"); });
  };
  eventually("they were held or done",
             [&] { return have_finished() || !node.list({"--state", "held"}).empty(); });
  REQUIRE(!have_finished());
  const auto held = node.inspect(node.list({"--state", "held"}).at(0));
  CHECK(held["cause"] == "storageQuota");
  CHECK(held["reason"].get<std::string>() == containing("tenant acme stores far more than its quota"));
  CHECK(api.node_info()->getStoredBytes() < 95 * kMiB);
  CHECK(FreestandingVm(api.client, node.create(kSmall)).ask('y') == "filled 0");

  node.ramet({"tenant", "set", "acme", "--storage", "1G"});
  eventually("they had written all", have_finished);
  eventually("none was held", [&] { return node.list({"--state", "held"}).empty(); });
}

TEST_CASE("Once a suspension has used up its room, guests get only as much RAM as the disk can take") {
  if (!holds_or_skips(SmallDisk::is_possible(), "this needs root, and a loop device")) {
    return;
  }
  const SmallDisk disk(kGiB);
  DiskSpace space(disk.path(), 64 * kMiB, 512 * kMiB);
  space.note_running(8, kGiB);
  const File filler = disk.fill_up_to(300 * kMiB);
  CHECK(space.storable_memory_bytes(400 * kMiB) == 400 * kMiB);
  space.note_suspension();
  CHECK(space.storable_memory_bytes(400 * kMiB) / (8 * kMiB) == 19);
  CHECK(space.storable_memory_bytes(200 * kMiB) == 0);
  space.note_running(2, 256 * kMiB);
  CHECK(space.storable_memory_bytes(200 * kMiB) == 200 * kMiB);
}

TEST_CASE("A merge that found no room is made when there is some") {
  if (!has_small_disks_or_skips()) {
    return;
  }
  const SmallDisk disk(kGiB);
  const TestNode node(TestNode::with_freestanding_guest(), disk.path());
  node.up();
  const std::string vm = node.create(kSmall);
  // The second layer hides nearly all of the first. If it hid all, the merge would need no room.
  REQUIRE(FreestandingVm::ask(node, vm, 'w') == "wrote 1");
  const std::string snapshot = node.snapshot(vm);
  REQUIRE(FreestandingVm::ask(node, vm, 'w') == "wrote 2");
  node.ramet({"suspend", vm});
  Api api(node);
  api.wait_until_settled();
  File filler = disk.fill_up_to(api.node_info()->getDiskFloorBytes());
  node.ramet({"rm", snapshot});
  api.wait_until_settled();
  CHECK(api.node_info()->getStoredBytes() > 200 * kMiB);
  filler = {};
  eventually("the dead layer was gone", [&] { return api.node_info()->getStoredBytes() < 200 * kMiB; });
}

// What a process has open, and how much space that takes, deleted or not.
struct Holding {
  explicit Holding(pid_t pid) {
    std::set<ino_t> seen;
    for (const auto& entry : fs::directory_iterator(concat("/proc/", pid, "/fd"))) {
      struct stat status{};
      std::error_code closed_meanwhile;
      ++descriptors;
      if (fs::read_symlink(entry, closed_meanwhile).filename().string().starts_with("file-") &&
          ::stat(entry.path().c_str(), &status) == 0 && seen.insert(status.st_ino).second) {
        bytes += status.st_blocks * S_BLKSIZE;
      }
    }
  }

  size_t descriptors = 0;
  uint64_t bytes = 0;
};

void check_chain_stays_flat(int generations) {
  const TestNode node(TestNode::with_freestanding_guest());
  node.up();
  Api api(node);
  auto vm = FreestandingVm::create(api.client, 128 * kMiB);
  const auto holding = [&] { return Holding(node.inspect(vm.id())["vmm_pid"].get<pid_t>()); };
  const size_t first_descriptors = holding().descriptors;
  const size_t node_descriptors = Holding(node.pid()).descriptors;
  for (int generation = 1; generation <= generations; ++generation) {
    REQUIRE(vm.ask('y') == "filled 0");
    REQUIRE(vm.ask({'d', 0, static_cast<char>(generation % 100)}) == "disk 0");
    std::exchange(vm, vm.fork(1).vms.front()).remove();
    if (generation % 20 == 0) {
      CAPTURE(generation);
      api.wait_until_settled();
      // The VMM may not have heard of the last merge yet.
      REQUIRE(holding().bytes < 400 * kMiB);
      REQUIRE(holding().descriptors < first_descriptors + 12);
      REQUIRE(Holding(node.pid()).descriptors < node_descriptors + 12);
      REQUIRE(api.node_info()->getStoredBytes() < 400 * kMiB);
    }
  }
  const std::string cells = vm.ask('s');
  CHECK(static_cast<uint8_t>(std::stoull(cells.substr(cells.find(' '))) >> 32) == generations % 100);
  vm.suspend();
  CHECK(vm.ask('s') == cells);
  CHECK(vm.ask('x') == "read 0");
}

TEST_CASE("A chain of 20 forks that rewrite their disk keeps space and descriptors flat") {
  if (has_kvm_or_skips()) {
    check_chain_stays_flat(20);
  }
}

TEST_CASE("A chain of 1,000 forks that rewrite their disk keeps space and descriptors flat",
          "[slow][chain]") {
  if (has_kvm_or_skips()) {
    check_chain_stays_flat(1000);
  }
}

// Tenants that take all the space they can get. Any of their calls may fail.
class Hoarders {
 public:
  Hoarders(const TestNode& node, const fs::path& archive) : node_(node) {
    keep_doing("writer", [this] {
      std::ignore = as("writer", {"create", "--memory", "128M", "--disk", "1T"});
      for (const std::string& vm : lines_of(as("writer", {"ls", "--state", "running"}).out)) {
        std::ignore = failure_of([&] { FreestandingVm::type(node_, vm, 'y'); });
        std::ignore = as("writer", {"snapshot", vm});
      }
    });
    keep_doing("importer", [this, archive] { std::ignore = as("importer", {"import", archive}); });
    keep_doing("pusher", [this, seed = 0]() mutable {
      const Words made = lines_of(as("pusher", {"repo", "create"}).out);
      const Words url = lines_of(as("pusher", {"repo", "url", made.empty() ? "none" : made[0]}).out);
      if (!url.empty()) {
        const WorkingCopy copy;
        copy.commit("file", random_text(8 * kMiB, ++seed));
        std::ignore = copy.run({"push", url[0], "main"});
      }
    });
  }
  Hoarders(const Hoarders&) = delete;
  ~Hoarders() { are_done_ = true; }

  [[nodiscard]] Result as(const std::string& tenant, Words arguments) const {
    arguments.insert(arguments.begin(), {"--tenant", tenant});
    return node_.run(arguments);
  }

 private:
  void keep_doing(const char* tenant, std::function<void()> work) {
    node_.ramet({"tenant", "set", tenant});
    threads_.push_back(in_thread([this, work = std::move(work)] {
      while (!are_done_) {
        work();
      }
    }));
  }

  const TestNode& node_;
  std::atomic<bool> are_done_ = false;
  std::vector<std::future<void>> threads_;
};

void check_hoarders_harm_nobody(char rounds) {
  std::mt19937_64 random(rounds);
  const SmallDisk disk(kGiB);
  const TestNode node(TestNode::with_freestanding_guest(), disk.path());
  node.up();
  const std::string quiet = node.create(kSmall);
  const TemporaryDirectory elsewhere;
  REQUIRE(FreestandingVm::ask(node, quiet, 'p') == "patched 1");
  node.ramet({"export", node.snapshot(quiet), elsewhere / "archive"});
  const Hoarders hoarders(node, elsewhere / "archive");

  for (char round = 1; round <= rounds; ++round) {
    CAPTURE(+round);
    eventually("the disk was near its floor", [&] {
      const auto info = Api(node).node_info();
      return info->getFreeDiskBytes() < info->getDiskFloorBytes() + 16 * kMiB;
    });
    {
      Api api(node);
      const FreestandingVm guest(api.client, quiet);
      REQUIRE(guest.ask({'d', 0, round}) == "disk 0");
      REQUIRE(guest.ask('f') == "flush 0");
    }
    // This makes room, and the kill comes at some point of the rush for it.
    for (const Words& listing : {Words{"ls"}, {"ls", "--snapshots"}}) {
      for (const char* tenant : {"writer", "importer"}) {
        if (const Words things = lines_of(hoarders.as(tenant, listing).out); !things.empty()) {
          node.ramet({"rm", things[random() % things.size()]});
        }
      }
    }
    for (uint64_t calls = random() % 20; calls > 0; --calls) {
      REQUIRE(node.state(quiet) == "running");
    }
    node.kill(SIGKILL);
    node.up();
    REQUIRE(disk.free_bytes() > 64 * kMiB);
    REQUIRE(FreestandingVm::ask(node, quiet, 's') ==
            concat("cells ", uint64_t{static_cast<uint8_t>(round)} << 32));
    for (const std::string& vm : lines_of(hoarders.as("writer", {"ls", "--state", "held"}).out)) {
      node.ramet({"suspend", vm});
    }
  }
  node.ramet({"suspend", quiet});
  node.ramet({"down"});
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE("Tenants that hoard disk space harm no other, through 3 kills of the node") {
  if (has_small_disks_or_skips()) {
    check_hoarders_harm_nobody(3);
  }
}

TEST_CASE("Tenants that hoard disk space harm no other, through 50 kills of the node", "[slow][hoarders]") {
  if (has_small_disks_or_skips()) {
    check_hoarders_harm_nobody(50);
  }
}

bool waits_for_disk(pid_t pid) {
  return std::ranges::any_of(fs::directory_iterator(concat("/proc/", pid, "/task")), [](const auto& thread) {
    std::string status;
    std::getline(std::ifstream(thread.path() / "stat"), status);
    return status.find(") D ") != std::string::npos;
  });
}

TEST_CASE("While the store's filesystem is frozen, questions are answered and commands run") {
  if (!holds_or_skips(SmallDisk::is_possible(), "this needs root, and a loop device")) {
    return;
  }
  const SmallDisk disk(kGiB);
  const TestNode node(TestNode::with_test_vmm(), disk.path());
  node.up();
  const std::string changed = node.create();
  const std::string other = node.create();
  const pid_t pid = node.pid();
  const Words change =
      GENERATE_COPY(Words{"set", "--label", "a=b"}, Words{"rm"}, Words{"suspend"}, Words{"fork"});
  Words arguments = change;
  arguments.push_back(changed);

  auto frozen = disk.freeze();
  Background changing(node.command(arguments));
  eventually("the change waited", [&] { return waits_for_disk(pid); });
  for (const Words& question :
       {Words{"inspect", other}, {"ls"}, {"tree", other}, {"exec", other, "--", "true"}}) {
    // Without an end, the filesystem would stay frozen.
    Words argv = node.command(question);
    argv.insert(argv.begin(), {"timeout", "60"});
    CAPTURE(change, question);
    REQUIRE(Background(argv).wait().code == 0);
  }
  frozen.reset();
  CHECK(changing.wait().code == 0);
}

}  // namespace
}  // namespace ramet::testing
