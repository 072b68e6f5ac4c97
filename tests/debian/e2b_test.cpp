#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/certificate.h"
#include "ramet/tests/rig/e2b_sdks.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Debian, "Programs for E2B's SDKs run unchanged", "[debian][basics][e2b]") {
  CHECK_NOTHROW(run_with_e2b_sdk(node, {"python", "oldest", "rounds"}));
  CHECK_NOTHROW(run_with_e2b_sdk(node, {"python", "newest", "rounds"}));
  CHECK_NOTHROW(run_with_e2b_sdk(node, {"node", "round.mjs"}));
  CHECK(node.list().empty());
}

TEST_CASE_METHOD(Debian, "An MCP client fixes a failing test in one of three forks",
                 "[debian][basics][mcp]") {
  CHECK(output_of({"env", concat("RAMET_HOME=", node.home().string()),
                   concat(RAMET_SOURCE_DIR, "/scripts/sdk"), "python", "mcp-client"}) == "fixed\n");
}

TEST_CASE("E2B's SDKs reach ports, signed URLs, templates and a notebook by host names over TLS",
          "[slow][e2b-hosted]") {
  const PrivateNetwork network("debian-13-e2b");
  const TemporaryDirectory files;
  make_wildcard_certificate("gateway.test", files / "certificate.pem", files / "key.pem");
  const TestNode node(
      concat("[guest]\nimage = 'debian-13-e2b'\n[e2b]\npublic_ports = true\n",
             "[gateway]\nlisten = '127.0.0.1:8443'\nurl = 'https://gateway.test:8443'\ncertificate = ",
             files / "certificate.pem", "\nprivate_key = ", files / "key.pem", "\n"));
  node.up();
  for (const char* variable : {"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"}) {
    ::setenv(variable, (files / "certificate.pem").c_str(), 1);
  }
  CHECK_NOTHROW(run_with_e2b_sdk(node, {"node", "round.mjs"}));
  for (const char* part : {"hosted.Ports", "hosted.Lifecycle", "hosted.Templates", "hosted.Interpreter"}) {
    CHECK_NOTHROW(run_with_e2b_sdk(node, {"python", "newest", part}));
  }
  CHECK(node.list().empty());
}

}  // namespace
}  // namespace ramet::testing
