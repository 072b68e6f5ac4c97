#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/exec_cases.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Debian, "Exec keeps its promises in a real guest", "[debian][basics]") {
  // Scaled down from 100 MB and 1 s, for the emulated host.
  const std::string vm = node.create();
  check_output_arrives_whole(node, vm, 4 * kMiB);
  check_slow_reader_gets_all_input(node, vm, 2 * kMiB);
  check_background_process_lives_on(node, vm);
  check_timeout_kills_everything(node, vm, "3s");
  check_commands_run_at_once(node, vm);
  check_missing_things_are_named(node, vm);
  check_command_starts_clean(node, vm);
  check_interrupt_reaches_command(node, vm);
  check_kernel_log(vm);
}

TEST_CASE_METHOD(Debian, "A timeout also kills what has left the command's session", "[debian]") {
  const std::string vm = node.create();
  const Result result =
      node.run({"exec", "--timeout", "3s", vm, "--", "sh", "-c", "setsid sleep 300 & sleep 300"});
  CHECK(result.code == 124);
  CHECK(node.shell(vm, "ps -o stat= -C sleep | grep -vc Z || true") == "0");
}

TEST_CASE_METHOD(Debian, "A command runs as any user, who can't reach the agent", "[debian]") {
  const std::string vm = node.create();
  const auto as_agent = [&](const char* script) {
    return node.ramet({"exec", "--user", "agent", vm, "--", "sh", "-c", script});
  };
  CHECK(as_agent("echo $USER $HOME $PWD $(id -Gn) > /dev/stdout") ==
        "agent /home/agent /home/agent agent adm sudo\n");
  CHECK(as_agent("sudo id -u") == "0\n");
  CHECK(node.ramet({"exec", "--user", "65534", vm, "--", "id", "-un"}) == "nobody\n");

  node.shell(vm, "modprobe vsock_loopback");
  CHECK(as_agent("python3 -Sc 'import socket; s = socket.socket(socket.AF_VSOCK); s.connect((1, 700)); "
                 "print(s.recv(1))'") == "b''\n");
}

TEST_CASE_METHOD(Debian, "A program that exhausts the RAM or the disk fails, and the next one works",
                 "[debian]") {
  const std::string vm = node.create();
  CHECK(node.run({"exec", vm, "--", "tail", "/dev/zero"}).code == 128 + SIGKILL);
  CHECK(node.run({"exec", vm, "--", "fallocate", "-l", "2G", "/full"}).err == containing("No space left"));
  const std::string fork = node.fork(vm).front();
  CHECK(node.shell(fork, "hostname") == fork);
  CHECK(node.shell(vm, "rm /full; echo alive") == "alive");
}

TEST_CASE_METHOD(Debian, "If the agent dies, its commands fail by name, and the next one works", "[debian]") {
  const std::string vm = node.create();
  CHECK(node.run({"exec", vm, "--", "sh", "-c", "kill -KILL $PPID; sleep 300"}).err ==
        containing("the command was lost"));
  CHECK(node.shell(vm, "echo alive") == "alive");
}

}  // namespace
}  // namespace ramet::testing
