#include "ramet/tests/rig/oci_archives.h"
#include "ramet/tests/rig/private_network.h"
#include "ramet/tests/rig/test_bucket.h"
#include "ramet/tests/rig/working_copy.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// It answers each line on a pipe with its secret, which is nowhere but in its memory.
constexpr const char* kKeeperOfSecret = R"(
mkfifo /run/question /run/answer
python3 -c '
import os
secret = os.urandom(16).hex()
while True:
    open("/run/question").read()
    open("/run/answer", "w").write(f"{secret} {os.getpid()}")
' > /dev/null 2>&1 &
)";
constexpr const char* kQuestion = "echo > /run/question; cat /run/answer";

TEST_CASE("A Debian guest's process carries on after its node's home is deleted and recovered",
          "[bucket][slow]") {
  const OciArchives archives;
  PrivateNetwork::enter_once();
  const TestBucket bucket;
  const std::string config = "[defaults]\nmemory = '256M'\ndisk = '1G'\n" + bucket.config();
  const TestNode node(config);
  node.up();
  host_repository(node, "app", "from the repository");
  node.ramet({"image", "add", "small", archives.make("busybox")});
  const std::string vm = node.create({"--grant", "app", "--label", "owner=label-of-the-vm"});
  node.shell(vm, "echo bytes-of-the-guest > /root/note");
  const std::string snapshot = node.snapshot(vm);
  node.shell(vm, kKeeperOfSecret);
  const std::string answer = node.shell(vm, kQuestion);
  const std::string token = node.value({"token", "create", "--vm", vm});
  node.ramet({"cp", RAMET_SOURCE_DIR "/tests/rig/web_server.py", vm + ":/root"});
  node.shell(vm, "python3 web_server.py 8000 > port & until [ -s port ]; do sleep 0.5; done");
  const std::string preview = node.value({"url", vm, "8000"});
  const std::string old_port = lines_of(read_file(node.home() / "gateway.port")).at(0);
  node.ramet({"suspend", vm});
  node.ramet({"sync"});
  lose(node);

  for (const std::string& name : bucket.names()) {
    const std::string object = bucket.objects().get(name).value();
    for (const std::string& secret :
         {answer.substr(0, 32), token, std::string("-of-the-"), std::string("Debian GNU")}) {
      CHECK_FALSE(object.find(secret) != std::string::npos);
    }
  }

  const TestNode back(concat(config, "[gateway]\nlisten = '127.0.0.1:", old_port, "'\n"));
  back.ramet({"recover"});
  CHECK(back.inspect(vm)["bucket"]["missing_bytes"] > 0);
  // A visit wakes it, as any command would.
  CHECK(output_of({"curl", "-sS", "-o", "/dev/null", "-w", "%{http_code}", preview}) == "200");
  CHECK(back.run_with_token(token, {"exec", vm, "--", "sh", "-c", kQuestion}).out == answer);
  const std::string url = back.inspect(vm)["grants"][0]["guest_url"];
  CHECK(back.shell(vm, "git clone --quiet " + url + " app && cat app/file") == "from the repository");
  CHECK(back.shell(back.create({"--snapshot", snapshot}), "cat /root/note") == "bytes-of-the-guest");
  back.ramet({"sync"});
  CHECK(bucket_status(back)["sent_bytes"] < 64 * kMiB);
  CHECK(back.ramet({"exec", back.create({"--image", "small"}), "--", "busybox", "echo", "here"}) == "here\n");
  CHECK(back.run({"fsck"}).code == 0);
}

}  // namespace
}  // namespace ramet::testing
