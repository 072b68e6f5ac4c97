#include "ramet/vmm/guest/host_key.h"

#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

TEST_CASE("OpenSSH signs with a new host key, and verifies with its public file") {
  const TemporaryDirectory directory;
  const auto key = guest::HostKey::generate();
  replace_file(directory / "key", key.private_file, 0600);
  replace_file(directory / "signers", "host " + key.public_file);
  const Result signing =
      Background({"ssh-keygen", "-Y", "sign", "-n", "test", "-f", directory / "key"}, "text").wait();
  INFO(signing.err);
  REQUIRE(signing.code == 0);
  replace_file(directory / "signature", signing.out);
  CHECK(Background({"ssh-keygen", "-Y", "verify", "-n", "test", "-I", "host", "-f", directory / "signers",
                    "-s", directory / "signature"},
                   "text")
            .wait()
            .code == 0);
  CHECK(guest::HostKey::generate().public_file != key.public_file);
}

}  // namespace
}  // namespace ramet::testing
