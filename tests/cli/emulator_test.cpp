#include "ramet/cli/emulator.h"

#include "ramet/cli/host.h"
#include "ramet/storage/file_capability.h"
#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {
namespace {

TEST_CASE("The emulated CPU delivers an injected interrupt once, though it is kicked afterwards") {
  const TemporaryDirectory machine;
  fs::create_symlink(sibling_program("ramet-injection"), machine / "vmlinuz");
  replace_file(machine / "initramfs", "unused");
  replace_file(machine / "store.ext4", "unused");
  const auto unused = make_socket_pair();
  Program emulator{cli::emulator_arguments({}, machine.path(), machine.path(), {}, unused.first.get())};
  emulator.inherited = {unused.first.get()};
  CHECK(emulator.run() == "i");
}

}  // namespace
}  // namespace ramet::testing
