#include <kj/debug.h>

#include <iostream>

#include "ramet/api/client/blocking_io.h"
#include "ramet/node/host.h"
#include "ramet/tests/debian/churn.h"
#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/oci_archives.h"
#include "ramet/tests/rig/test_cluster.h"

namespace ramet::testing {
namespace {

constexpr const char* kCounter = R"(
import itertools, os, time
for number in itertools.count():
    print(number, "." * 200, flush=True)
    time.sleep(0.05)
    if os.path.exists("/run/enough"):
        break
)";

// `cat` in a guest, with what it was given so far.
class Echo {
 public:
  Echo(const TestNode& node, const std::string& vm)
      : pid_(Program{node.command({"exec", vm, "--", "cat"}), input_.read_end.get(), output_.get(),
                     STDERR_FILENO}
                 .start()) {}
  Echo(const Echo&) = delete;

  ~Echo() {
    if (input_.write_end) {
      ::kill(pid_, SIGKILL);
      wait_for_process(pid_);
    }
  }

  void feed() {
    const std::string bytes = random_text(16 * kKiB, given_.size());
    write_all(input_.write_end.get(), bytes_of(std::string_view(bytes)));
    given_ += bytes;
  }

  bool finish() {
    input_.write_end = {};
    return wait_for_process(pid_) == 0 && output_.read_all() == given_;
  }

 private:
  Pipe input_ = make_pipe();
  File output_ = make_memory_file("echo");
  pid_t pid_;
  std::string given_;
};

void migrate_back_and_forth(int times) {
  build_image({});
  TestCluster nodes("[emulated_host]\nmemory = '2G'\n", 2);
  nodes.up();
  const TestNode& entry = nodes[0];
  const std::string vm = entry.create();
  // The scrollback moves with the VM, and is all that a hung guest has left to say.
  KJ_ON_SCOPE_FAILURE(std::cerr << entry.run({"logs", vm}).out);
  const size_t home = nodes.owner_of(vm);
  start_churn(entry, vm);
  entry.shell(vm, "echo served > /run/page; cd /run; systemd-run --same-dir python3 -m http.server 8000");
  const Words fetch = entry.within(
      {"curl", "--silent", "--noproxy", "*", "--location", "--cookie", "", entry.value({"url", vm, "8000"})});
  eventually("the server was up", [&] { return Background(fetch).wait().out == containing("page"); });
  const std::string identity = entry.shell(vm, "hostname; cat /etc/machine-id");

  Background counter(entry.command({"exec", vm, "--", "python3", "-S", "-c", kCounter}));
  Echo echo(nodes[1], vm);
  int steps = 0;
  // The last one leaves it away from home.
  for (int move = 1; move <= 2 * times + 1; ++move) {
    CAPTURE(move);
    const size_t target = (home + move) % 2;
    const size_t printed = counter.output_so_far().size();
    eventually("the attached command printed more", [&] { return counter.output_so_far().size() > printed; });
    Background migration(entry.command({"migrate", vm, "--to", nodes.id(target)}));
    echo.feed();
    const Result migrated = migration.wait();
    INFO(migrated.err);
    REQUIRE(migrated.code == 0);
    echo.feed();
    CHECK(nodes.owner_of(vm) == target);
    const int before = std::exchange(steps, verify_churn(entry, vm, "check"));
    CHECK(steps > before);
  }
  CHECK(Background(fetch).wait().out == containing("page"));
  CHECK(nodes[home].ramet({"ssh", vm, "--", "hostname; cat /etc/machine-id"}) == identity + "\n");

  const std::string fork = entry.fork(vm).front();
  CHECK(nodes.owner_of(fork) != home);
  entry.shell(vm, "touch /run/enough");
  const Result counted = counter.wait();
  CHECK(counted.code == 0);
  size_t expected = 0;
  CHECK(std::ranges::all_of(lines_of(counted.out), [&](const auto& line) {
    return line == concat(expected++, " ", std::string(200, '.'));
  }));
  CHECK(echo.finish());
  for (const std::string& each : {vm, fork}) {
    CHECK(verify_churn(entry, each, "rest") > steps);
    Debian::check_kernel_log(entry, each);
  }
}

TEST_CASE("A busy Debian guest migrates with its commands attached, and forks on the target", "[migration]") {
  migrate_back_and_forth(0);
}

TEST_CASE("A busy Debian guest migrates back and forth 10 times with its commands attached",
          "[slow][travels]") {
  migrate_back_and_forth(10);
}

TEST_CASE("An image is found from any node, and its VM migrates", "[slow][shared-image]") {
  build_image({});
  const OciArchives archives;
  TestCluster nodes("[defaults]\nmemory = '512M'\ndisk = '1G'\n[emulated_host]\nmemory = '2G'\n", 2);
  nodes.up();
  nodes[0].ramet({"drain", nodes.id(1)});
  nodes[1].ramet({"image", "add", "app", archives.make("bare")});
  nodes[1].ramet({"image", "add", "app", archives.make("busybox")});
  nodes[0].ramet({"drain", "--undo", nodes.id(1)});
  CHECK(nlohmann::json::parse(nodes[1].ramet({"image", "ls", "--json"})).size() == 1);

  // A VM goes to the node that has more room, so one of these has to borrow the image.
  const Words options = {"--image", "app"};
  const Words vms = {nodes[1].create(options), nodes[1].create(options)};
  const std::string& vm = vms[nodes.owner_of(vms[0]) == 1 ? 0 : 1];
  REQUIRE(nodes.owner_of(vm) == 1);
  nodes[0].ramet({"exec", vm, "--user", "0", "--", "httpd", "-h", "/etc"});
  nodes[0].ramet({"image", "rm", "app"});
  nodes[0].ramet({"migrate", vm, "--to", nodes.id(0)});
  CHECK(nodes[1].value({"exec", vm, "--", "wget", "-qO-", "http://127.0.0.1/hostname"}) == vm);
  for (size_t index = 0; index < nodes.size(); ++index) {
    CHECK(nodes[index].run({"create", "--image", "app"}).err == containing("no image"));
    CHECK(nodes[index].run({"fsck"}).code == 0);
  }
}

}  // namespace
}  // namespace ramet::testing
