#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/browser.h"
#include "ramet/tests/rig/e2b_sdks.h"
#include "ramet/tests/rig/oci_archives.h"

namespace ramet::testing {
namespace {

constexpr const char* kRegistry = "server.test:5000";

// The user alice, with the password "wonderland".
constexpr const char* kAccount = "alice:$2y$04$1QdEyKRHY17t.johJxgJdO/.lSbYV.iSGLVsmiMrmeRopn4/nxX3C\n";

// Debian's registry, with TLS and a password, and a node that trusts its certificate.
struct Site {
  Site() : node(enter_network()) {
    const fs::path web = PrivateNetwork::web_root();
    std::ofstream(files / "accounts") << kAccount;
    std::ofstream(files / "registry.yml") << nlohmann::json{
        {"version", "0.1"},
        {"log", {{"accesslog", {{"disabled", true}}}}},
        {"storage", {{"filesystem", {{"rootdirectory", files / "registry"}}}}},
        {"auth", {{"htpasswd", {{"realm", "test"}, {"path", files / "accounts"}}}}},
        {"http",
         {{"addr", ":5000"}, {"tls", {{"certificate", web / "certificate.pem"}, {"key", web / "key.pem"}}}}}};
    registry.emplace(Words{archives.registry_program(), "serve", files / "registry.yml"});
    eventually("the registry listened", [] {
      return Background({"curl", "--insecure", concat("https://", kRegistry)}).wait().code == 0;
    });
    ::setenv("REGISTRY_PASSWORD", "wonderland", 1);
    node.up();
  }

  // Returns the node's configuration.
  static std::string enter_network() {
    PrivateNetwork::enter_once();
    return concat("[defaults]\nmemory = '512M'\ndisk = '1G'\n[guest]\nmax_image_size = '256M'\n",
                  "[git]\nca_file = ", PrivateNetwork::web_root() / "certificate.pem", "\n");
  }

  OciArchives archives;
  TemporaryDirectory files;
  std::optional<Background> registry;
  TestNode node;
};

struct Images {
  Images() : site(shared_site()), node(site.node) {}
  Images(const Images&) = delete;
  ~Images() { CHECK_NOTHROW(node.remove_all_vms()); }

  static Site& shared_site() {
    static Site shared;
    return shared;
  }

  [[nodiscard]] std::string archive(const std::string& name) const { return site.archives.make(name); }

  [[nodiscard]] std::string push(const std::string& name) const {
    std::string reference = concat(kRegistry, "/", name, ":1");
    output_of({"skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false",
               "--dest-creds=alice:wonderland", "oci-archive:" + archive(name), "docker://" + reference});
    return reference;
  }

  [[nodiscard]] Result add(const std::string& name, const std::string& source, const Words& more = {}) const {
    Words arguments = {"image", "add", name, source, "--username=alice", "--password-env=REGISTRY_PASSWORD"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    return node.run(arguments);
  }

  // Returns the progress.
  std::string require_added(const std::string& name, const std::string& source,
                            const Words& more = {}) const {
    const Result added = add(name, source, more);
    INFO(added.err);
    REQUIRE(added.code == 0);
    return added.err;
  }

  Site& site;
  TestNode& node;
};

TEST_CASE_METHOD(Images, "An image from a private registry runs as it says, and forks with a process running",
                 "[slow][oci]") {
  const std::string name = GENERATE("busybox", "bare", "debian");
  INFO(name);
  require_added(name, push(name));
  const std::string vm = node.create({"--image", name});
  CHECK(node.ramet({"exec", vm, "--", "env"}) == containing("GREETING=two words\n"));
  CHECK(node.value({"exec", vm, "--", "id", "-u"}) == "1234");
  CHECK(node.value({"exec", vm, "--user", "0", "--", "id", "-u"}) == "0");

  const std::string sleeper = node.value({"exec", "-d", vm, "--", "sleep", "9999"});
  const std::string fork = node.fork(vm).front();
  node.ramet({"suspend", fork});
  CHECK(node.value({"exec", fork, "--", "cat", "/etc/hostname"}) == fork);
  node.ramet({"kill", fork, sleeper});
  CHECK(node.run({"attach", fork, sleeper}).code == 128 + SIGTERM);
  CHECK(nlohmann::json::parse(node.ramet({"ps", vm, "--json"}))[0]["running"] == true);

  const Result stepped =
      node.run({"create", "--image", name, "--spec", "-"}, "setup = ['test $PWD = /srv/app']");
  INFO(stepped.err);
  CHECK((name == "bare" ? stepped.err == containing("needs a shell") : stepped.code == 0));
}

TEST_CASE_METHOD(Images, "The console pulls an image, starts a VM from it, and deletes it", "[slow][oci]") {
  CHECK(run_in_browser(node, {"images.test.js", push("busybox")}, std::chrono::minutes(10)) ==
        containing("pass 1"));
}

TEST_CASE_METHOD(Images, "An image's entry point is a service, also after a reboot", "[slow][oci]") {
  require_added("server", archive("busybox"));
  const std::string vm = node.create({"--image", "server", "--entrypoint"});
  const auto serves = [&] {
    return node.run({"exec", vm, "--", "wget", "-qO-", "http://127.0.0.1/hostname"}).out == vm + "\n";
  };
  eventually("it served", serves);
  node.ramet({"image", "rm", "server"});
  node.ramet({"set", vm, "--disk", "2G"});
  node.ramet({"reboot", vm});
  eventually("it served again", serves);
  CHECK(std::stoull(node.value({"exec", vm, "--", "stat", "-fc%b", "/"})) * kPageBytes > 3 * kGiB / 2);
}

TEST_CASE_METHOD(Images, "A pull needs the password, and obeys its egress policy", "[slow][oci]") {
  const std::string reference = push("bare");
  CHECK(node.run({"create", "--image", reference}).err == containing("authentication required"));
  CHECK(add("denied", reference, {"--egress", "other.test"}).code == 1);
  CHECK(node.ramet({"image", "ls"}) != containing("denied"));
  CHECK(node.list().empty());
}

TEST_CASE_METHOD(Images, "A Dockerfile with two stages builds, and a changed last line reruns only that",
                 "[slow][oci]") {
  const TemporaryDirectory folder;
  const std::string base = push("busybox");
  const auto build = [&](const std::string& last_line) {
    std::ofstream(folder / "Dockerfile")
        << "FROM " << base << " AS first\r\nUSER 0\r\nRUN cat /proc/sys/kernel/random/uuid > /made\r\n\r\n"
        << "FROM " << base << "\r\nUSER 0\r\nCOPY --from=first /made /made\r\n"
        << "RUN cat /proc/sys/kernel/random/uuid >> /made\r\n"
        << last_line;
    require_added("built", folder.path(), {"--registry", kRegistry, "--memory", "512M"});
    return lines_of(node.ramet({"exec", node.create({"--image", "built"}), "--", "cat", "/made"}));
  };
  Words made = build("RUN echo one >> /made");
  REQUIRE(made.size() == 3);
  CHECK(std::exchange(made.back(), "two") == "one");
  CHECK(build("RUN echo two >> /made") == made);
}

TEST_CASE_METHOD(Images, "E2B's SDK builds templates from an image and from a Dockerfile",
                 "[slow][oci][e2b-image]") {
  ::setenv("IMAGE", push("debian").c_str(), 1);
  ::setenv("IMAGE_WITHOUT_BASH", push("busybox").c_str(), 1);
  CHECK_NOTHROW(run_with_e2b_sdk(node, {"python", "newest", "hosted.FromRegistry"}));
}

TEST_CASE_METHOD(Images, "Whiteouts, hard links, attributes and owners are right", "[slow][oci]") {
  const std::string saved = site.files / "saved.tar";
  output_of({"skopeo", "--insecure-policy", "copy", "oci-archive:" + archive("layered"),
             concat("docker-archive:", saved, ":layered:1")});
  require_added("layered", saved);
  const std::string vm = node.create({"--image", "layered", "--user", "0"});
  CHECK(node.ramet({"exec", vm, "--", "sh", "-c", "cd /data; echo * */*; stat -c '%u %g %a %h' twin"}) ==
        "marked opaque owned twin opaque/new\n70001 70002 4750 2\n");

  // busybox can't read an attribute, but ext4 stores its name and its value in the clear.
  const std::string strings = node.ramet({"exec", vm, "--", "sh", "-c", "busybox head -c 32m /dev/vda"});
  CHECK(strings.find("green", strings.find("colour")) != std::string::npos);
}

TEST_CASE_METHOD(Images, "An archive that can't run is refused with its cause, and leaves nothing",
                 "[slow][oci]") {
  const auto [name, cause] = GENERATE(table<const char*, const char*>(
      {{"huge", "larger than the 256 MiB"}, {"damaged", "igest did not match"}, {"arm", "linux/arm64"}}));
  const Result refused = add("refused", archive(name));
  CHECK(refused.code == 1);
  CHECK(refused.err == containing(cause));
  CHECK(node.ramet({"image", "ls"}) != containing("refused"));
  CHECK(node.list().empty());
}

TEST_CASE_METHOD(Images, "An image that is given up halfway leaves its node running", "[slow][oci]") {
  {
    Api api(node);
    auto request = api.client.tenant().addImageRequest();
    request.setName("dropped");
    request.getSource().setArchive();
    // The input outlives the addition.
    const api::ByteSink::Client input = api.client.call(request).getInput();
    eventually("its VM ran", [&] { return !node.list().empty(); });
    std::ignore = api.node_info();
  }
  eventually("its VM was gone", [&] { return node.list().empty(); });
  CHECK(node.ramet({"image", "ls"}) != containing("dropped"));
}

TEST_CASE_METHOD(Images, "An image's dots, links and devices lead nowhere while it is made ready",
                 "[slow][oci]") {
  require_added("treacherous", archive("treacherous"));
  const std::string vm = node.create({"--image", "treacherous"});
  CHECK(node.ramet({"exec", vm, "--", "stat", "-c%F", "/etc/hosts", "/etc/resolv.conf", "/etc/ramet"}) ==
        "regular file\nregular file\ndirectory\n");
  CHECK(node.ramet({"exec", vm, "--", "cat", "/escaped"}) == "inside");
  CHECK(node.run({"fsck"}).code == 0);
}

}  // namespace
}  // namespace ramet::testing
