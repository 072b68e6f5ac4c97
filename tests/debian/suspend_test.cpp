#include <list>

#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/exec_cases.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Debian, "Ten rounds of write, suspend and resume keep every write, in RAM and on disk",
                 "[debian][basics]") {
  const std::string vm = node.create();
  for (int round = 1; round <= 10; ++round) {
    node.shell(vm, concat("echo ", round, " >> /dev/shm/log; echo ", round, " > /root/", round,
                          round % 2 == 0 ? "; sync" : ""));
    node.ramet({"suspend", vm});
  }
  CHECK(node.shell(vm, "sync; echo 3 > /proc/sys/vm/drop_caches; cat /dev/shm/log /root/{1..10}") + "\n" ==
        numbers_up_to(10) + numbers_up_to(10));
  check_kernel_log(vm);
}

TEST_CASE_METHOD(Debian,
                 "Output goes on after a suspension, for a client that waits and for one that attaches",
                 "[debian]") {
  const std::string vm = node.create();
  const Words count = {"exec", vm,   "--",
                       "bash", "-c", "until [[ -e /run/stop ]]; do echo $((++n)); sleep 0.2; done; exit 7"};
  Background patient(node.command(count));
  auto dropped = std::make_unique<Background>(node.command(count));
  eventually("both streamed",
             [&] { return !patient.output_so_far().empty() && !dropped->output_so_far().empty(); });
  node.ramet({"suspend", vm});
  const std::string seen = dropped->output_so_far();
  dropped.reset();
  node.ramet({"resume", vm});

  std::string command;
  eventually("the command was detached", [&] {
    for (const auto& each : nlohmann::json::parse(node.ramet({"ps", "--json", vm}))) {
      command = each["attached"] == false ? each["id"].get<std::string>() : command;
    }
    return !command.empty();
  });
  Background attached(node.command({"attach", vm, command}));
  eventually("it streamed again", [&] { return lines_of(attached.output_so_far()).size() > 3; });
  node.shell(vm, "touch /run/stop");

  const Result waited = patient.wait();
  CHECK(waited.code == 7);
  CHECK(waited.out == numbers_up_to(std::ssize(lines_of(waited.out))));
  // What was sent to the lost client, and not yet acknowledged, comes again.
  const Result rest = attached.wait();
  const std::string all = numbers_up_to(std::stoi(lines_of(rest.out).back()));
  CHECK(rest.code == 7);
  CHECK(all.ends_with(rest.out));
  CHECK(seen.size() + rest.out.size() >= all.size());
}

TEST_CASE_METHOD(Debian, "A guest that works in the background stays awake, and suspends when it is done",
                 "[debian]") {
  const std::string vm = node.create({"--idle-timeout", "4s"});
  node.shell(vm, "(while ((SECONDS < 15)); do :; done; touch /run/done) &");
  eventually("it was suspended", [&] { return node.state(vm) == "suspended"; });
  CHECK(node.shell(vm, "echo /run/don*") == "/run/done");
}

TEST_CASE_METHOD(Debian, "A snapshot starts new VMs, and takes its own VM back", "[debian]") {
  const std::string vm = node.create();
  const std::string show = "cat /dev/shm/note /root/note /etc/hostname /etc/machine-id";
  const std::string before = node.shell(vm, "echo early | tee /dev/shm/note > /root/note; " + show);
  const std::string snapshot = node.snapshot(vm);
  node.shell(vm, "echo late | tee /dev/shm/note > /root/note; sync");

  const std::string copy = node.create({"--snapshot", snapshot});
  CHECK(node.shell(copy, show) == containing("early\nearly\n" + copy));
  node.ramet({"rollback", vm, snapshot});
  CHECK(node.shell(vm, "sync; echo 3 > /proc/sys/vm/drop_caches; " + show) == before);
  node.ramet({"rollback", copy, snapshot});
  CHECK(node.shell(copy, "hostname") == copy);
  check_kernel_log(vm);
}

TEST_CASE_METHOD(Debian, "Freed RAM and deleted files go back to the host", "[debian]") {
  const std::string vm = node.create();
  Api api(node);
  const auto ram = [&] { return api.client.call(api.client.node().measureMemoryRequest()).getVmmBytes(); };
  const auto stored = [&] { return api.node_info()->getStoredBytes(); };
  node.shell(vm, "yes | head -c 48M > /dev/shm/big; cp /dev/shm/big /root/big; sync");
  const uint64_t full_ram = ram();
  const uint64_t full_disk = stored();
  node.shell(vm, "rm /dev/shm/big /root/big; sync");
  eventually("the RAM was back", [&] { return ram() < full_ram - 48 * kMiB; });
  eventually("the disk space was back", [&] { return stored() < full_disk - 40 * kMiB; });
  check_kernel_log(vm);
}

TEST_CASE("Forks that together write more RAM than their host has take turns, and none is lost",
          "[debian][slow][pressure]") {
  const TestNode node(concat(Debian::kConfig, "[host]\nmode = 'emulated'\n[emulated_host]\nmemory = '1G'\n"));
  node.up();
  const std::string parent = node.create({"--memory", "384M"});
  node.shell(parent, "mount -o remount,size=200M /dev/shm");
  std::list<Background> writers;
  const Words forks = node.fork(parent, 6);
  for (const std::string& fork : forks) {
    writers.emplace_back(
        node.command({"exec", fork, "--", "bash", "-c", "yes $HOSTNAME | head -c 192M > /dev/shm/big"}));
  }
  for (Background& writer : writers) {
    const Result result = writer.wait();
    CHECK(result.err.empty());
    CHECK(result.code == 0);
  }
  CHECK(read_file(node.home() / "node.log") == containing("suspended (memoryPressure)"));
  for (const std::string& fork : forks) {
    CHECK(node.shell(fork, "yes $HOSTNAME | head -c 192M | cmp - /dev/shm/big && echo same") == "same");
  }
  CHECK(node.list({"--state", "failed,stopped"}).empty());
}

}  // namespace
}  // namespace ramet::testing
