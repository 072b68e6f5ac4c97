#include "ramet/node/host.h"
#include "ramet/tests/rig/private_network.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

constexpr const char* kImage = RAMET_SOURCE_DIR "/tests/debian/npm-image";
constexpr const char* kSdk = RAMET_SOURCE_DIR "/scripts/sdk";

TEST_CASE("The examples run from the installed SDKs, and a bare client from the schemas alone",
          "[slow][examples]") {
  const TemporaryDirectory registry;
  REQUIRE(Background({RAMET_SOURCE_DIR "/tests/debian/mirror-bun", registry.path()}).wait().err.empty());
  build_image({});
  const PrivateNetwork network(kImage);
  fs::create_directory_symlink(registry.path(), PrivateNetwork::web_root() / "npm");
  const TestNode node(concat("[guest]\nimage = '", kImage, "'\nother_images = ['debian-13']\n"));
  node.up();

  const auto check_run = [&](Words argv) {
    CAPTURE(argv);
    argv.insert(argv.begin(), {"env", "RAMET_HOME=" + node.home().string()});
    const Result result = Background(argv).wait();
    INFO(result.out << result.err);
    CHECK(result.code == 0);
    CHECK(node.list().empty());
    CHECK(node.ramet({"repo", "ls"}).empty());
  };
  check_run({kSdk, "python", "bare-client"});
  for (const char* name : {"code_review", "agent", "app_builder"}) {
    check_run({kSdk, "python", "example", name});
  }
  for (const char* name : {"code-review", "agent", "app-builder"}) {
    check_run({kSdk, "typescript", "example", name});
  }

  CHECK(node.shell(node.create({"--image", "debian-13"}), "type -P git npm; true") == "/usr/bin/git");
  CHECK(node.run({"create", "--image", "debian-12"}).err ==
        containing("among the node's own (npm-image, debian-13)"));
}

}  // namespace
}  // namespace ramet::testing
