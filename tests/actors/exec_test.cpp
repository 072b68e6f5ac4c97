#include "ramet/tests/actors/stand_in.h"
#include "ramet/tests/exec_cases.h"
#include "ramet/tests/rig/anonymous_memory.h"

namespace ramet::testing {
namespace {

constexpr size_t kLarge = 100'000'000;

void read_in_steps(const File& pipe, const std::function<void(int, std::string_view)>& visit) {
  std::vector<char> buffer(64 * kKiB);
  for (int step = 0;; ++step) {
    const size_t size = check(::read(pipe.get(), buffer.data(), buffer.size()), "read a pipe");
    if (size == 0) {
      return;
    }
    visit(step, {buffer.data(), size});
  }
}

TEST_CASE_METHOD(StandIn, "100 MB on each of stdout and stderr arrive whole") {
  check_output_arrives_whole(node, vm, kLarge);
}

TEST_CASE_METHOD(StandIn, "100 MB of stdin reach a slow reader") {
  check_slow_reader_gets_all_input(node, vm, kLarge);
}

TEST_CASE_METHOD(StandIn, "Memory stays flat while output meets a slow reader") {
  const auto bytes_in_use = [&] { return anonymous_bytes(node.pid()) + anonymous_bytes(vmm_of(vm)); };
  uint64_t before = bytes_in_use();
  Pipe pipe = make_pipe();
  Background command(node.command({"exec", vm, "--", "head", "-c", concat(kLarge), "/dev/zero"}), "",
                     pipe.write_end.get());
  pipe.write_end = {};

  size_t total = 0;
  uint64_t most = 0;
  read_in_steps(pipe.read_end, [&](int step, std::string_view piece) {
    if (total == 0) {
      before += anonymous_bytes(command.pid());
    }
    total += piece.size();
    // Meanwhile, a command that nothing held back would get far ahead.
    if (step % 16 == 0) {
      most = std::max(most, bytes_in_use() + anonymous_bytes(command.pid()));
    }
  });
  CHECK(total == kLarge);
  CHECK(most < before + 32 * kMiB);
  CHECK(command.wait().code == 0);
}

TEST_CASE_METHOD(StandIn, "A command returns at once, and its background process lives on") {
  check_background_process_lives_on(node, vm);
}

TEST_CASE_METHOD(StandIn, "A timeout ends a whole pipeline, and keeps its output") {
  check_timeout_kills_everything(node, vm, "1s");
}

TEST_CASE_METHOD(StandIn, "20 commands run beside a long one") {
  check_commands_run_at_once(node, vm);
}

TEST_CASE_METHOD(StandIn, "A missing program, directory and user each have their error") {
  check_missing_things_are_named(node, vm);
}

TEST_CASE_METHOD(StandIn, "A command starts clean, with its own words, and Ctrl-C reaches it") {
  check_command_starts_clean(node, vm);
  check_interrupt_reaches_command(node, vm);
}

TEST_CASE_METHOD(StandIn, "A command outlives its connections to the agent, and loses no byte") {
  const std::string data = random_text(20 * kMiB, 3);
  Pipe pipe = make_pipe();
  Background command(node.command({"exec", vm, "--", "cat"}), data, pipe.write_end.get());
  pipe.write_end = {};
  std::string received;
  read_in_steps(pipe.read_end, [&](int step, std::string_view piece) {
    received += piece;
    if (step % 16 == 0) {
      tell_vmm(vm, "hang up");
    }
  });
  CHECK(command.wait().code == 0);
  CHECK((received == data));
}

TEST_CASE_METHOD(StandIn, "A connection that broke while idle costs no command") {
  tell_vmm(vm, "hang up");
  CHECK(node.shell(vm, "echo alive") == "alive");
}

TEST_CASE("A timeout holds even if the guest hangs") {
  const StandIn rig("[deadlines]\nanswer = '2s'\n");
  const Result result = rig.node.run(
      {"exec", "--timeout", "1s", rig.vm, "--", "sh", "-c", "read -r go; kill -STOP $PPID"}, "go\n");
  CHECK(result.code == 125);
  CHECK(result.err == containing("the guest hangs"));
}

TEST_CASE_METHOD(StandIn, "A command whose client is gone is killed") {
  pid_t pid = 0;
  {
    const Background command(node.command({"exec", vm, "--", "sh", "-c", "echo $$; exec sleep 300"}));
    eventually("it ran", [&] { return command.output_so_far().ends_with('\n'); });
    pid = std::stoi(command.output_so_far());
    CHECK(is_alive(pid));
  }
  eventually("it ended", [&] { return !is_alive(pid); });
}

TEST_CASE_METHOD(StandIn, "A command need not read its input") {
  const Result result = node.run({"exec", vm, "--", "head", "-c", "1"}, std::string(20 * kMiB, 'x'));
  CHECK(result.code == 0);
  CHECK(result.out == "x");
}

}  // namespace
}  // namespace ramet::testing
