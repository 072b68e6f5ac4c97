#include <csignal>

#include "ramet/node/host.h"
#include "ramet/tests/debian/shared_node.h"

namespace ramet::testing {
namespace {

TEST_CASE("The self-test passes beside the user's own node, and leaves nothing", "[slow][selftest]") {
  const TemporaryDirectory scratch;
  const TestNode node(TestNode::with_test_vmm());
  node.up();
  const std::string vm = node.create();
  build_image({});
  const PrivateNetwork network;
  replace_file(scratch / "ramet.toml", "guest.cpu = 'x86-64-v2'\ndefaults.memory = '256M'\n");

  const Result result =
      node.run({"selftest", "--json", "--config", scratch / "ramet.toml", "--directory", scratch.path()});
  INFO(result.out << result.err);
  REQUIRE(result.code == 0);
  const auto report = nlohmann::json::parse(result.out);
  CHECK(std::ranges::count_if(report["checks"],
                              [](const auto& check) { return check["status"] == "pass"; }) == 6);
  CHECK(report["host"]["guest_cpu"] == "x86-64-v2");
  CHECK(std::distance(fs::directory_iterator(scratch.path()), {}) == 1);
  CHECK(node.list() == Words{vm});
}

TEST_CASE("The self-test names the step that fails, and still describes the host") {
  const TemporaryDirectory scratch;
  const TestNode node(TestNode::with_freestanding_guest());
  const Result result = node.run({"selftest", "--directory", scratch.path()});
  CHECK(result.code == 1);
  for (const char* part : {"pass     boot", "fail     load", "skipped  clocks", "clock_source"}) {
    CHECK(result.out == containing(part));
  }
  CHECK(fs::is_empty(scratch.path()));
}

TEST_CASE("A self-test that is interrupted blames no step, and leaves nothing") {
  const TemporaryDirectory scratch;
  std::string config = TestNode::with_freestanding_guest();
  config.replace(config.find("ready 0"), 1, "never r");
  const TestNode node(config + "[deadlines]\nboot = '10s'\n");
  Words command = node.command({"selftest", "--directory", scratch.path()});
  command.insert(command.begin(), "setsid");
  Background test(command);
  eventually("its guest was booting", [&] {
    return std::ranges::any_of(fs::directory_iterator(scratch.path()), [](const fs::path& home) {
      return fs::exists(home / "node.log") &&
             read_file(home / "node.log").find("booting") != std::string::npos;
    });
  });
  check(::kill(-test.pid(), SIGINT), "press Ctrl-C");
  const Result result = test.wait();
  CHECK(result.code == 1);
  CHECK(result.err == containing("interrupted"));
  CHECK(result.out.find("fail") == std::string::npos);
  CHECK(fs::is_empty(scratch.path()));
}

TEST_CASE_METHOD(Debian, "The probe notices a disk that has changed under it", "[debian]") {
  const std::string vm = node.create();
  node.ramet({"cp", sibling_program("ramet-probe"), vm + ":/root/probe"});
  node.shell(vm, "/root/probe start; truncate --size 0 /var/tmp/ramet-probe-0");
  const Result result = node.run({"exec", vm, "--", "/root/probe", "check"});
  CHECK(result.code == 1);
  CHECK(nlohmann::json::parse(result.err)["disk_faults"] > 0);
}

TEST_CASE_METHOD(Debian, "A running guest's clock that has drifted is slewed back", "[debian]") {
  const std::string vm = node.create();
  node.shell(vm, "python3 -c 'import time; time.clock_settime(0, time.time() + 1.5)'");
  // With no new adjustment, adjtime() gives what is left of the present one.
  const std::string seconds_left = R"(python3 -c 'import ctypes, time
left = (ctypes.c_long * 2)()
while not any(left):
    time.sleep(1)
    ctypes.CDLL(None).adjtime(None, left)
print(left[0] + left[1] / 1e6)')";
  const double slew = std::stod(node.ramet({"exec", "--timeout", "5m", vm, "--", "sh", "-c", seconds_left}));
  CHECK(slew < 0);
  CHECK(slew > -2);
}

}  // namespace
}  // namespace ramet::testing
