#include "ramet/schema/id.h"
#include "ramet/tests/debian/churn.h"
#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/exec_cases.h"

namespace ramet::testing {
namespace {

// Forks a VM that is writing and checking its RAM and its files.
struct Churning : Debian {
  [[nodiscard]] std::string start(int cpus) const {
    const std::string vm = node.create({"--cpus", concat(cpus)});
    REQUIRE(node.shell(vm, "nproc") == concat(cpus));
    start_churn(node, vm);
    return vm;
  }

  int verify(const std::string& vm, const char* word) const { return verify_churn(node, vm, word); }

  // At each depth, one fork is forked further and the other stays. A VM rests once it has been checked, so
  // that the emulated host's one CPU has time for the others.
  void fork_to_depth(int cpus, int depth) const {
    Words ancestors;
    Words others;
    std::string vm = start(cpus);
    for (int level = 0; level < depth; ++level) {
      CAPTURE(level);
      const int steps_before = verify(vm, "check");
      const Words forks = node.fork(vm, 2);
      CHECK(verify(vm, "rest") > steps_before);
      CHECK(verify(forks[1], "rest") > steps_before);
      check_kernel_log(vm);
      ancestors.push_back(std::exchange(vm, forks[0]));
      others.push_back(forks[1]);
    }
    others.push_back(vm);

    ancestors.insert(ancestors.begin(), "rm");
    node.ramet(ancestors);
    std::reverse(others.begin(), others.end());
    for (const std::string& survivor : others) {
      verify(survivor, "rest");
      check_kernel_log(survivor);
    }
  }
};

TEST_CASE_METHOD(Churning, "A busy VM's forks and their forks verify", "[debian][basics]") {
  fork_to_depth(1, 2);
}

TEST_CASE_METHOD(Churning, "20 forks of a busy VM verify, to depth 10", "[debian][slow][one-cpu]") {
  fork_to_depth(1, 10);
}

TEST_CASE_METHOD(Churning, "20 forks of a busy VM with 2 vCPUs verify, to depth 10",
                 "[debian][slow][two-cpus]") {
  fork_to_depth(2, 10);
}

TEST_CASE_METHOD(Debian, "A command that streams during a fork loses no byte, and runs on in each fork",
                 "[debian]") {
  const std::string vm = node.create();
  Background stream(
      node.command({"exec", vm, "--", "bash", "-c",
                    "n=0; until [[ -e /run/stop ]]; do echo $((++n)); done; echo $n > /run/last"}));
  eventually("it streamed", [&] { return stream.output_so_far().size() > 100; });
  const size_t lines_before = lines_of(stream.output_so_far()).size();
  Words vms = node.fork(vm, 2);
  vms.push_back(vm);

  int last = 0;
  for (const std::string& each : vms) {
    last = std::stoi(
        node.shell(each, "touch /run/stop; until [[ -s /run/last ]]; do sleep 0.2; done; cat /run/last"));
    CHECK(static_cast<size_t>(last) > lines_before);
  }
  const Result streamed = stream.wait();
  CHECK(streamed.code == 0);
  CHECK((streamed.out == numbers_up_to(last)));
}

TEST_CASE_METHOD(Debian, "Each fork has its own identity and disk, the right time, and the whole journal",
                 "[debian][basics]") {
  const std::string vm = node.create();
  node.shell(vm, R"(mkfifo /run/say; echo shared > /root/file
      systemd-run --quiet --unit=talk bash -c 'while read -r line; do echo "$line"; done <> /run/say'
      echo before > /run/say)");
  Words vms = node.fork(vm, 2);
  vms.push_back(node.fork(vms[0]).front());
  vms.push_back(vm);

  std::set<std::string> values;
  for (const std::string& each : vms) {
    const Words own = lines_of(node.shell(each,
                                          "hostname; cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub; "
                                          "od -An -N16 -tx1 /dev/urandom; hostname >> /root/file"));
    CHECK(own.at(0) == each);
    values.insert(own.begin(), own.end());

    constexpr int64_t kSecond = 1'000'000'000;
    const int64_t before = unix_nanos_now();
    const int64_t guest = std::stoll(node.shell(each, "date +%s%N"));
    CHECK(guest > before - kSecond);
    CHECK(guest < unix_nanos_now() + kSecond);
  }
  CHECK(values.size() == 4 * vms.size());

  for (const std::string& each : vms) {
    CHECK(node.shell(each, "sync; echo 3 > /proc/sys/vm/drop_caches; cat /root/file") == "shared\n" + each);
    node.shell(each, "echo after $HOSTNAME > /run/say");
    eventually("the journal had both lines", [&] {
      return node.shell(each, "journalctl -u talk -o cat").find("before\nafter " + each) != std::string::npos;
    });
    check_kernel_log(each);
  }
}

}  // namespace
}  // namespace ramet::testing
