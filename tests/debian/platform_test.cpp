#include "ramet/tests/debian/shared_node.h"

namespace ramet::testing {
namespace {

std::string output_of_curl(const std::string& url) {
  return Background({"curl", "--silent", url}).wait().out;
}

uint64_t memory_of(const TestNode& node, const std::string& vm) {
  return kKiB * std::stoull(node.shell(vm, "awk '/MemTotal/ { print $2 }' /proc/meminfo"));
}

TEST_CASE_METHOD(Debian, "A guest fills its disk, is grown while it runs, and writes on",
                 "[slow][platform]") {
  const std::string vm = node.create();
  const std::string boot = node.shell(vm, "cat /proc/sys/kernel/random/boot_id");
  CHECK(node.shell(vm, "fallocate -l 1G filler; cat /dev/zero 2>&1 >> filler; true") ==
        containing("No space left"));
  node.ramet({"set", vm, "--disk", "2G"});
  CHECK(node.shell(vm, "fallocate -l 700M more && echo kept > note && cat /proc/sys/kernel/random/boot_id") ==
        boot);
  const std::string fork = node.fork(vm).front();
  node.ramet({"suspend", fork});
  CHECK(node.shell(fork, "sync; echo 3 > /proc/sys/vm/drop_caches; cat note") == "kept");
  check_kernel_log(fork);
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(Debian, "A snapshot starts with twice its memory, and with a larger disk",
                 "[slow][platform]") {
  const std::string vm = node.create();
  node.shell(vm, "echo unflushed > note");
  const std::string larger =
      node.create({"--snapshot", node.snapshot(vm), "--memory", "512M", "--disk", "2G"});
  CHECK(memory_of(node, larger) > memory_of(node, vm) + 240 * kMiB);
  CHECK(node.shell(larger, "fallocate -l 1G more && cat note") == "unflushed");
}

TEST_CASE_METHOD(Debian, "A guest streams from a service that demands a key, and its export lacks that key",
                 "[slow][platform]") {
  constexpr const char* kKey = "the-models-key";
  ::setenv("MODEL_KEY", kKey, 1);
  const std::string parent = node.create(
      {"--egress", "none", "--grant-service", "model=http://server.test/keyed", "--key-env=MODEL_KEY"});
  const std::string vm = node.fork(parent).front();
  CHECK(output_of_curl("http://server.test/keyed/events") == "no key");

  Background reader(
      node.command({"exec", vm, "--", "curl", "-sSN", "http://127.0.0.1:702/service/model/events"}));
  eventually("the first event came", [&] { return reader.output_so_far() == "data: first\n\n"; });
  output_of_curl("http://server.test/release");
  CHECK(reader.wait().out == "data: first\n\ndata: second\n\n");

  // The search does find what the guest has had.
  const TemporaryDirectory directory;
  node.shell(vm, "printf %s-%s a-guests own > /dev/shm/note");
  node.ramet({"export", vm, directory / "vm.ramet"});
  const std::string exported = Background({"zstd", "-dcf", directory / "vm.ramet"}).wait().out;
  CHECK(exported.find("a-guests-own") != std::string::npos);
  CHECK(exported.find(kKey) == std::string::npos);
  CHECK(read_file(node.home() / "node.log").find(kKey) == std::string::npos);
}

TEST_CASE_METHOD(Debian, "Stats show what a guest has done, and a spec's user runs its commands",
                 "[slow][platform]") {
  const std::string vm = node.create({"--user", "agent"});
  CHECK(node.shell(vm, "id -un") == "agent");
  node.shell(vm, "curl -sS -o zeros http://server.test/zeros/4000000 && sync");
  const auto stats = [&] { return nlohmann::json::parse(node.ramet({"stats", vm, "--json"}))[0]; };
  CHECK(stats()["private_memory_bytes"] > 4'000'000);
  node.ramet({"suspend", vm});
  const auto suspended = stats();
  CHECK(suspended["work"]["received_bytes"] >= 4'000'000);
  CHECK(suspended["work"]["disk_written_bytes"] >= 4'000'000);
  CHECK(suspended["work"]["cpu_nanos"] > 0);
  CHECK(suspended["private_memory_bytes"] == 0);
  CHECK(node.state(vm) == "suspended");
}

TEST_CASE_METHOD(Debian, "A busy guest ends with its lifetime", "[slow][platform]") {
  const std::string vm = node.create();
  node.ramet({"exec", "-d", vm, "--", "sh", "-c", "while :; do :; done"});
  node.ramet({"set", vm, "--lifetime", "2s", "--after-lifetime", "suspend"});
  eventually("it was suspended", [&] { return node.state(vm) == "suspended"; });
  CHECK(node.inspect(vm)["cause"] == "lifetime");
}

}  // namespace
}  // namespace ramet::testing
