#include "ramet/tests/api/granted.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {
namespace {

// tests/rig/web_server.py plays the service.
struct WithService : Granted {
  WithService() : Granted(enter_network()) { ::setenv("KEY", "the-models-key", 1); }

  static std::string enter_network() {
    PrivateNetwork::enter_once();
    return concat("[git]\nca_file = ", PrivateNetwork::web_root() / "certificate.pem", "\n");
  }

  void grant(const std::string& url, const std::string& header = "") const {
    Words arguments = {"set", vm, "--egress=none", "--grant-service=model=" + url, "--key-env=KEY"};
    if (!header.empty()) {
      arguments.push_back("--key-header=" + header);
    }
    node.ramet(arguments);
  }

  [[nodiscard]] Words curl(const std::string& id, const std::string& path, const Words& options = {}) const {
    Words argv = {"curl", "-sSN", "--path-as-is", concat(origin_in(id), "/service/model", path)};
    argv.insert(argv.end(), options.begin(), options.end());
    return argv;
  }

  [[nodiscard]] std::string get(const std::string& id, const std::string& path,
                                const Words& options = {}) const {
    return Background(curl(id, path, options)).wait().out;
  }
};

TEST_CASE_METHOD(WithService, "The node puts a service's key in the place of the guest's", "[outside]") {
  grant("https://server.test", "X-Api-Key");
  const std::string head = get(vm, "/head?a=b%20c", {"-H", "x-api-key: dummy"});
  CHECK(head == containing("GET /head?a=b%20c HTTP/1.1"));
  CHECK(head == containing("Host: server.test\n"));
  CHECK(head == containing("X-Api-Key: the-models-key\n"));
  CHECK(head != containing("dummy"));

  const std::string body = random_text(8 * kMiB, 1);
  CHECK(Background(curl(vm, "/hash", {"-T-"}), body).wait().out ==
        Background({"sha256sum"}, body).wait().out.substr(0, 64));
  CHECK(node.inspect(vm).dump() != containing("the-models-key"));
}

TEST_CASE_METHOD(WithService, "A service's answer that is cut short never looks whole", "[outside]") {
  grant("http://server.test");
  for (const char* path : {"/cut", "/chunks/plain/cut"}) {
    CHECK(Background(curl(vm, path)).wait().code != 0);
  }
  const Result whole = Background(curl(vm, "/chunks/plain")).wait();
  CHECK(whole.code == 0);
  CHECK(whole.out == "one two");
}

TEST_CASE_METHOD(WithService, "A guest reaches only what lies below a service's URL", "[outside]") {
  grant("http://server.test/keyed");
  CHECK(get(vm, "/") == "index\n");
  for (const char* path : {"/../head", "/%2e%2e/head", "/%252e%252e/head", "/..%2fhead", "/..;/head"}) {
    CHECK(get(vm, path) == containing("must stay below"));
  }
  CHECK(get(vm, "2/") == containing("no grant"));
  CHECK(get(vm, "/", {"-XTRACE"}) == containing("would show the key"));
  grant("http://10.0.0.1");
  CHECK(get(vm, "/", {"--write-out", "%{http_code}"}).ends_with("403"));
}

TEST_CASE_METHOD(WithService, "Forks inherit a service's grant, and a revocation ends one VM's stream",
                 "[outside]") {
  grant("http://server.test/keyed");
  const std::string fork = node.fork(vm).front();
  CHECK(get(node.create({"--snapshot", node.snapshot(vm)}), "/") == containing("no grant"));

  Background reader(curl(vm, "/events"));
  eventually("the first event came", [&] { return reader.output_so_far() == "data: first\n\n"; });
  node.ramet({"set", vm, "--revoke-service", "model"});
  CHECK(reader.wait().code != 0);
  CHECK(get(vm, "/") == containing("no grant"));
  CHECK(get(fork, "/release").empty());
  CHECK(get(fork, "/") == "index\n");
}

TEST_CASE_METHOD(StandIn, "A key that was saved with a carriage return is refused, and not repeated") {
  ::setenv("KEY", "hidden\r", 1);
  const Result refused = node.run({"set", vm, "--grant-service=a=http://server.test", "--key-env=KEY"});
  CHECK(refused.err == containing("carriage return"));
  CHECK(refused.err != containing("hidden"));
}

}  // namespace
}  // namespace ramet::testing
