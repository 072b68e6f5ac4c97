#include "ramet/node/emulated/emulator.h"
#include "ramet/node/host.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/tests/rig/test_node.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// Returns what the program prints.
std::string run_on_emulated_cpu(const char* program) {
  const TemporaryDirectory machine;
  fs::create_symlink(sibling_program(program), machine / "vmlinuz");
  replace_file(machine / "initramfs", "unused");
  replace_file(machine / "store.ext4", "unused");
  const auto unused = make_socket_pair();
  Config config;
  config.emulated_memory_bytes = 64 * kMiB;
  Program emulator{emulator_arguments(config, machine.path(), machine.path(), {}, unused.first.get())};
  std::ranges::copy(plugin_arguments(config), std::back_inserter(emulator.argv));
  emulator.inherited = {unused.first.get()};
  return emulator.run();
}

TEST_CASE("The emulated CPU delivers an injected interrupt once, though it is kicked afterwards") {
  CHECK(run_on_emulated_cpu("ramet-injection") == "i");
}

TEST_CASE("The emulated CPU keeps its flags when it compares and exchanges a pair") {
  CHECK(run_on_emulated_cpu("ramet-exchange") == "yyyyyyyyy");
}

TEST_CASE("Doctor knows which CPUs the emulated host can't give") {
  const std::string config = "host.mode = 'emulated'\nguest.cpu = ";
  CHECK(TestNode(config + "'x86-64-v2'").run({"doctor"}).out.find("asks for") == std::string::npos);
  const Result refused = TestNode(config + "'x86-64-v3'").run({"doctor"});
  CHECK(refused.out == containing("guest.cpu asks for x86-64-v3"));
  CHECK(refused.code == 1);
}

TEST_CASE("Doctor says why QEMU can't load the plugin") {
  const TemporaryDirectory prefix;
  fs::create_directory(prefix / "bin");
  fs::copy_file(sibling_program("ramet"), prefix / "bin/ramet");
  const TestNode node("[host]\nmode = 'emulated'\n");
  Words doctor = node.command({"doctor"});
  CHECK(Background(doctor).wait().out == containing("every command works"));

  std::ranges::replace(doctor, sibling_program("ramet").string(), (prefix / "bin/ramet").string());
  const std::string findings = Background(doctor).wait().out;
  CHECK(findings == containing("QEMU can't load " + (prefix / "lib/ramet/qemu-plugin.so").string()));
  CHECK(findings == containing("No such file or directory"));
}

}  // namespace
}  // namespace ramet::testing
