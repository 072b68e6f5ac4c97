// What exec promises. These run at full size against the agent on this host, and scaled down in a Debian
// guest.
#pragma once

#include <list>

#include "ramet/tests/testing.h"

namespace ramet::testing {

inline void check_output_arrives_whole(const TestNode& node, const std::string& vm, size_t size) {
  const std::string data = random_text(size, 1);
  const Result result = node.run({"exec", vm, "--", "tee", "/dev/stderr"}, data);
  CHECK(result.code == 0);
  CHECK((result.out == data));
  CHECK((result.err == data));
}

inline void check_slow_reader_gets_all_input(const TestNode& node, const std::string& vm, size_t size) {
  const std::string data = random_text(size, 2);
  const Result result = node.run({"exec", vm, "--", "sh", "-c", "sleep 1; dd bs=1000 status=none"}, data);
  CHECK((result.out == data));
}

inline void check_background_process_lives_on(const TestNode& node, const std::string& vm) {
  const std::string pid = node.shell(vm, "sleep 300 & echo $!");
  CHECK(node.shell(vm, concat("cat /proc/", pid, "/comm && kill ", pid)) == containing("sleep"));
}

inline void check_timeout_kills_everything(const TestNode& node, const std::string& vm, const char* timeout) {
  const Result result =
      node.run({"exec", "--timeout", timeout, vm, "--", "bash", "-c", "echo $$; sleep 300 | sleep 300"});
  CHECK(result.code == 124);
  const std::string session = lines_of(result.out).at(0);
  eventually("all its processes ended", [&] {
    return node.shell(vm, concat("ps -o stat= --sid ", session, " | grep -vc Z || true")) == "0";
  });
}

// Each of them waits until all have started.
inline void check_commands_run_at_once(const TestNode& node, const std::string& vm) {
  const Background long_one(node.command({"exec", vm, "--", "sleep", "300"}));
  const std::string directory = node.shell(vm, "mktemp -d");
  std::list<Background> commands;
  for (int index = 0; index < 20; ++index) {
    commands.emplace_back(
        node.command({"exec", "--cwd", directory, vm, "--", "bash", "-c",
                      ": > $0; until set -- *; (($# == 20)); do sleep 1; done; echo $0", concat(index)}));
  }
  int index = 0;
  for (Background& command : commands) {
    CHECK(command.wait().out == concat(index++, "\n"));
  }
  node.shell(vm, "rm -r " + directory);
}

inline void check_missing_things_are_named(const TestNode& node, const std::string& vm) {
  const Result program = node.run({"exec", vm, "--", "no-such-program"});
  CHECK(program.code == 127);
  CHECK(program.err == containing("no program 'no-such-program'"));
  CHECK(node.run({"exec", "--cwd", "/no/such", vm, "--", "true"}).err ==
        containing("no directory '/no/such'"));
  CHECK(node.run({"exec", "--user", "nemo", vm, "--", "true"}).err == containing("no user 'nemo'"));
  CHECK(node.run({"exec", vm, "--", "/etc/passwd"}).code == 126);
}

inline void check_command_starts_clean(const TestNode& node, const std::string& vm) {
  CHECK(node.ramet({"exec", vm, "--", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"}) ==
        "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
  CHECK(node.ramet({"exec", vm, "--", "ls", "/proc/self/fd"}) == "0\n1\n2\n3\n");
  CHECK(node.ramet({"exec", "--env", "A=b=c d", "--env", "E=", "--cwd", "/usr", vm, "--", "sh", "-c",
                    R"(echo "$A|$E|$PWD|$LANG|$0|$1")", "[x,y]", "--json"}) ==
        "b=c d||/usr|C.UTF-8|[x,y]|--json\n");
  CHECK(node.run({"exec", vm, "--", "sh", "-c", "exit 42"}).code == 42);
  CHECK(node.run({"exec", vm, "--", "sh", "-c", "kill -TERM $$"}).code == 128 + SIGTERM);
}

inline void check_interrupt_reaches_command(const TestNode& node, const std::string& vm) {
  Background command(node.command(
      {"exec", vm, "--", "bash", "-c", "trap 'exit 3' INT; echo up; while :; do sleep 1; done"}));
  eventually("it ran", [&] { return !command.output_so_far().empty(); });
  ::kill(command.pid(), SIGINT);
  CHECK(command.wait().code == 3);
}

inline std::string numbers_up_to(int last) {
  std::string text;
  for (int number = 1; number <= last; ++number) {
    text += std::to_string(number) + "\n";
  }
  return text;
}

}  // namespace ramet::testing
