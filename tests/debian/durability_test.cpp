#include <kj/debug.h>

#include "ramet/schema/id.h"
#include "ramet/tests/debian/shared_node.h"

namespace ramet::testing {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kThreeWeeks = 21 * 24 * 3600 * kSecond;

// Its secret is in its own memory and nowhere else. Asked through a pipe, it tells it, and counts.
constexpr const char* kKeeperOfASecret = R"(mkfifo /run/ask /run/told
    (secret=$SRANDOM; while read -r < /run/ask; do echo $BASHPID $secret $((++n)) > /run/told; done) &)";
constexpr const char* kAsk = "echo > /run/ask; cat /run/told";

TEST_CASE_METHOD(Debian, "A process outlasts three weeks of suspension, and carries on in another home",
                 "[debian]") {
  const std::string vm = node.create();
  node.shell(vm, kKeeperOfASecret);
  std::string secret = node.shell(vm, kAsk);
  secret.pop_back();
  const std::string fork = node.fork(vm).front();
  const std::string identity = node.shell(fork, "cat /etc/machine-id");
  node.ramet({"suspend", vm});
  CHECK(node.inspect(vm)["vmm_pid"].is_null());
  node.ramet({"down"});
  CHECK(read_file(node.home() / "node.log").find("Kernel panic") == std::string::npos);

  {
    node.use_shim();
    KJ_DEFER(std::ignore = node.run({"down"}); node.drop_shim());
    std::ofstream(node.shim() / "clock") << kThreeWeeks / kSecond;
    node.up();
    CHECK(node.list({"--state", "suspended"}) == Words{vm, fork});
    {
      Api api(node);
      CHECK(api.node_info()->getRunningVms() == 0);
      CHECK(api.client.call(api.client.node().measureMemoryRequest()).getVmmBytes() == 0);
    }
    const int64_t before = unix_nanos_now();
    const int64_t guest = std::stoll(node.shell(vm, "date +%s%N")) - kThreeWeeks;
    CHECK(guest > before - kSecond);
    CHECK(guest < unix_nanos_now() + kSecond);
    const int64_t again = unix_nanos_now();
    CHECK(std::stoll(node.shell(vm, "date +%s%N")) - kThreeWeeks > again - kSecond);
    CHECK(node.shell(vm, kAsk) == secret + "2");
    CHECK(node.shell(vm, "systemctl is-system-running") == "running");
    check_kernel_log(vm);
    CHECK(node.shell(fork, concat(kAsk, " /etc/machine-id")) == concat(secret, "2\n", identity));
    node.ramet({"export", vm, node.home() / "vm.ramet"});
    node.remove_all_vms();
  }

  const TestNode other(kConfig);
  other.up();
  const uint64_t image_bytes = Api(other).node_info()->getStoredBytes();
  const std::string imported = lines_of(other.ramet({"import", node.home() / "vm.ramet"})).at(0);
  CHECK(other.shell(imported, concat("echo 3 > /proc/sys/vm/drop_caches; ", kAsk, " /etc/hostname")) ==
        concat(secret, "3\n", imported));
  CHECK(Api(other).node_info()->getStoredBytes() < image_bytes + 256 * kMiB);
  fs::remove(node.home() / "vm.ramet");
  node.up();
}

TEST_CASE_METHOD(Debian, "Stop keeps what was not yet on the disk, and a host's crash what was flushed",
                 "[debian]") {
  const std::string stopped = node.create();
  node.shell(stopped, "echo cached > /root/file");
  node.ramet({"stop", stopped});
  CHECK(node.inspect(stopped)["reason"].is_null());

  const std::string crashed = node.create();
  node.shell(crashed, "echo before the fork > /root/file");
  node.ramet({"rm", node.fork(crashed).front()});
  node.shell(crashed, "echo flushed >> /root/file; sync /root/file");
  const bool emulated = view(Api(node).node_info()->getHost()) == "emulated host";
  // The emulated host is the node's child. On hardware, only the VMM can be made to crash.
  const pid_t victim =
      emulated ? std::stoi(read_file(concat("/proc/", node.pid(), "/task/", node.pid(), "/children")))
               : node.inspect(crashed)["vmm_pid"].get<pid_t>();
  const pid_t outer = node.pid();
  ::kill(victim, SIGKILL);
  eventually("it had crashed", [&] { return emulated ? !is_alive(outer) : node.state(crashed) == "failed"; });
  node.up();
  CHECK(node.state(crashed) == (emulated ? "stopped" : "failed"));

  node.ramet({"start", crashed});
  CHECK(node.shell(crashed, "cat /root/file") == "before the fork\nflushed");
  node.ramet({"start", stopped});
  CHECK(node.shell(stopped, "cat /root/file; hostname; dmesg | grep -c 'recovery complete'; true") ==
        concat("cached\n", stopped, "\n0"));
  CHECK(node.run({"fsck"}).code == 0);
}

}  // namespace
}  // namespace ramet::testing
