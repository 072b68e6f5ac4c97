#include "ramet/node/host.h"
#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/oci_archives.h"

namespace ramet::testing {
namespace {

// The reader's node has its default settings. The production guide is not here, since it needs systemd.
TEST_CASE("A reader can follow the README and each guide", "[slow][guides]") {
  static const OciArchives archives;
  PrivateNetwork::enter_once();
  static const TestNode node("");
  const std::string page =
      GENERATE("docs/guides/forks.md", "docs/guides/app-builder.md", "docs/guides/docker-image.md",
               "docs/guides/from-e2b.md", "docs/guides/orchestrator-crash.md", "README.md");
  node.up();
  const TemporaryDirectory folder;
  fs::copy_file(archives.make("busybox"), folder / "app.tar");
  fs::copy_file(RAMET_SOURCE_DIR "/README.md", folder / "README.md");
  const fs::path source = RAMET_SOURCE_DIR;
  const Result followed =
      Background({"env", "--chdir=" + folder.path().string(), "RAMET_HOME=" + node.home().string(),
                  source / "tests/guides/check", sibling_program("ramet").parent_path(), source / page})
          .wait();
  INFO(page << ":\n" << followed.err);
  CHECK(followed.out == containing("followed"));
  node.up();
  node.remove_all_vms();
}

}  // namespace
}  // namespace ramet::testing
