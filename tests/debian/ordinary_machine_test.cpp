// What common tools take for granted in a machine, and what Ramet has written into one.

#include "ramet/tests/access_cases.h"
#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {
namespace {

std::string create_from(const TestNode& node, const std::string& spec, Words options = {}) {
  options.insert(options.begin(), {"create", "--spec", "-"});
  const Result created = node.run(options, spec);
  INFO(created.err);
  REQUIRE(created.code == 0);
  return lines_of(created.out).at(0);
}

TEST_CASE_METHOD(Debian, "A guest has /tmp on its disk, a container's limits, and its own name in /etc/hosts",
                 "[debian][basics]") {
  const std::string vm = node.create();
  CHECK(node.run({"exec", vm, "--", "fallocate", "--length", "300M", "/tmp/large"}).code == 0);
  CHECK(node.shell(vm, "ulimit -n; cat /proc/sys/fs/inotify/max_user_watches; test -O $XDG_RUNTIME_DIR") ==
        "1048576\n1048576");
  // Static Go and musl programs know no other source.
  CHECK(node.shell(vm, "cat /etc/hosts") == containing(vm));
}

TEST_CASE_METHOD(Debian, "A command has the same limits by exec, by SSH and as a service",
                 "[debian][ordinary]") {
  const std::string limits = "echo $(ulimit -Sn) $(ulimit -Hn) $(ulimit -u)";
  const std::string vm = create_from(node, concat("[[services]]\nname = 'probe'\nuser = 'agent'\ncommand = '",
                                                  limits, " > /tmp/limits; exec sleep infinity'"));
  const std::string expected = "1048576 1048576 unlimited";
  CHECK(node.shell(vm, "until [ -s /tmp/limits ]; do sleep 0.5; done; cat /tmp/limits") == expected);
  CHECK(node.value({"exec", "--user", "agent", vm, "--", "bash", "-c", limits}) == expected);
  CHECK(node.value({"ssh", "agent@" + vm, "--", limits}) == expected);
}

TEST_CASE_METHOD(Debian, "Files that were opened earlier have the rights of the time of each call",
                 "[debian][ordinary]") {
  const std::string vm = node.create();
  node.shell(vm, "groupadd team; install -d -g team -m 770 /srv/team");
  Api api(node);
  auto opening = api.client.vm(vm).filesRequest();
  opening.setUser("agent");
  auto files = api.client.call(opening).getFiles();
  const auto make = [&](const char* path) {
    auto request = files.makeDirectoryRequest();
    request.setPath(path);
    return failure_of([&] { api.client.call(request); }).message;
  };
  CHECK(make("/srv/team/a") == containing("ermission denied"));
  node.shell(vm, "gpasswd --add agent team");
  CHECK(make("/srv/team/b").empty());
  node.shell(vm, "gpasswd --delete agent team");
  CHECK(make("/srv/team/c") == containing("ermission denied"));
}

TEST_CASE_METHOD(Debian, "All that Ramet has written into a guest survives a cut of its power right after",
                 "[debian][ordinary]") {
  const TemporaryDirectory here;
  std::ofstream(here / "copied") << "by cp\n";
  const std::string vm = create_from(node,
                                     "files = [{ path = '/root/given', content = \"by the spec\\n\" "
                                     "}]\nsetup = ['echo by a step > /root/built']",
                                     {"--secret", "KEY=a secret"});
  node.ramet({"cp", here / "copied", vm + ":/root"});
  node.ramet({"stop", vm, "--timeout", "0"});
  node.ramet({"start", vm});
  CHECK(node.shell(vm, "cat /root/{given,built,copied}; echo $KEY; hostname; true") ==
        "by the spec\nby a step\nby cp\na secret\n" + vm);
}

TEST_CASE_METHOD(Debian, "A VM from a snapshot has only the secrets that it was given",
                 "[debian][ordinary]") {
  const std::string snapshot = node.snapshot(
      create_from(node, "[[services]]\nname = 'told'\nneeds_secrets = true\ncommand = 'exec sleep infinity'",
                  {"--egress", "none", "--secret", "OLD=1"}));
  const std::string show = R"(echo "[$OLD] [$NEW]"
    tr '\0' '\n' < /proc/$(systemctl show --value --property MainPID told)/environ | grep -c ^OLD=; true)";
  const std::string bare = node.create({"--snapshot", snapshot});
  CHECK(node.shell(bare, show) == "[] []\n0");
  CHECK(node.run({"exec", bare, "--", "curl", "--silent", "http://11.0.0.1/"}).code != 0);
  CHECK(node.shell(node.create({"--snapshot", snapshot, "--secret", "NEW=2"}), show) == "[] [2]\n0");

  const std::string extended =
      create_from(node, "setup = ['true']", {"--snapshot", snapshot, "--secret", "OLD=3"});
  CHECK(node.shell(extended, show) == "[3] []\n1");
}

TEST_CASE_METHOD(Debian, "A checkout has the submodules that are granted, and names what it leaves out",
                 "[debian][ordinary]") {
  const WorkingCopy library;
  const std::string commit = library.commit("code", "from the library\n");
  library.git({"clone", "--quiet", "--bare", ".", PrivateNetwork::web_root() / "git/library.git"});
  node.ramet({"repo", "create", "library", "--from", "http://server.test/git/library.git"});
  const WorkingCopy app;
  app.commit(".gitattributes", "*.bin filter=lfs\n");
  app.commit("model.bin", "version https://git-lfs.github.com/spec/v1\n");
  app.commit(".gitmodules",
             "[submodule \"granted\"]\npath = granted\nurl = http://server.test/git/library.git\n"
             "[submodule \"closed\"]\npath = closed\nurl = git@other.test:closed.git\n"
             "[submodule \"hosted\"]\npath = hosted\nurl = " +
                 node.inspect("library")["url"].get<std::string>());
  for (const char* path : {"granted", "closed", "hosted"}) {
    app.git({"update-index", "--add", "--cacheinfo", concat("160000,", commit, ",", path)});
  }
  app.git({"commit", "--quiet", "--message", "Add submodules"});
  node.ramet({"repo", "create", "modular"});
  app.git({"push", "--quiet", node.value({"repo", "url", "modular"}), "main"});

  const auto create = [&](const char* grant) {
    return node.run({"create", "--spec", "-", "--grant", "library", "--grant", grant},
                    "repositories = [{ name = 'modular' }]");
  };
  // One that is granted and can't be read is a failure, which is not cached.
  const fs::path served = PrivateNetwork::web_root() / "git/library.git";
  fs::rename(served, served.string() + ".away");
  CHECK(create("http://server.test/git/library.git").code == 1);
  fs::rename(served.string() + ".away", served);
  const Result created = create("http://server.test/git/library.git");
  CHECK(created.err == containing("left out: the submodule /workspace/modular/closed"));
  CHECK(created.err == containing("left out: the content of Git LFS files"));
  CHECK(node.shell(lines_of(created.out).at(0), "cat {granted,hosted}/code; wc -l < /etc/ramet/left-out") ==
        "from the library\nfrom the library\n2");
}

TEST_CASE_METHOD(Debian, "A tenant has a boot of its own, and its guest is held far past its quota",
                 "[debian][ordinary]") {
  const std::string neighbour = node.create();
  node.ramet({"tenant", "set", "acme"});
  const Result created = node.run({"create", "--tenant", "acme", "--show-boot"});
  CHECK(created.err == containing("Linux version"));
  const std::string vm = lines_of(created.out).at(0);
  const std::string boot = "cat /proc/sys/kernel/random/boot_id";
  CHECK(node.shell(vm, boot) != node.shell(neighbour, boot));

  Api acme(Target{node.home(), "", "", "", "acme"});
  const uint64_t stored =
      acme.client.call(acme.client.tenant().usageRequest()).getTotal().getUsage().getStoredBytes();
  node.ramet({"tenant", "set", "acme", "--storage", concat(stored + kMiB)});
  Background writing(node.command(
      {"exec", vm, "--", "sh", "-c", "yes | dd of=large bs=1M count=120 iflag=fullblock oflag=direct"}));
  eventually("it was held or done", [&] { return node.state(vm) == "held" || !is_alive(writing.pid()); });
  CHECK(node.inspect(vm)["cause"] == "storageQuota");
  CHECK(node.shell(neighbour, "echo written > file; sync file; cat file") == "written");
  node.ramet({"tenant", "set", "acme", "--storage", "10G"});
  CHECK(writing.wait().code == 0);
  CHECK(node.shell(vm, "dmesg").find("I/O error") == std::string::npos);
}

TEST_CASE("A boot that systemd gives up fails at once, with readable lines that are logged too",
          "[debian][ordinary]") {
  PrivateNetwork::enter_once();
  const TestNode node(
      concat(Debian::kConfig, "[guest]\nkernel_arguments = 'systemd.unit=emergency.target'\n"));
  node.up();
  const Result created = node.run({"create"});
  CHECK(created.err == containing("the guest can't boot: systemd is in emergency mode"));
  CHECK(lines_of(created.err).size() > 10);
  CHECK(created.err.find("[0m") == std::string::npos);
  eventually("it was logged",
             [&] { return read_file(node.home() / "node.log") == containing("emergency mode"); });
}

TEST_CASE("An image has Debian's security updates, is named when it is stale, and can be renewed",
          "[slow][image]") {
  const TemporaryDirectory cache("/var/tmp");
  const TestNode node("");
  const auto run = [&](const Words& arguments) {
    Words argv = node.command(arguments);
    argv.insert(argv.begin(), {"env", "XDG_CACHE_HOME=" + cache.path().string()});
    return Background(argv).wait();
  };
  const auto root_disk = [&] {
    const auto is_disk = [](const auto& entry) {
      return entry.path().filename() == "root.ext4" && !entry.is_symlink();
    };
    fs::recursive_directory_iterator entries(cache.path());
    return std::ranges::find_if(entries, is_disk)->path();
  };
  REQUIRE(run({"image", "renew"}).code == 0);
  const Result pending = Background({RAMET_SOURCE_DIR "/tests/debian/pending-updates", root_disk()}).wait();
  CHECK(pending.code == 0);
  CHECK(pending.out.empty());

  fs::last_write_time(root_disk(), fs::file_time_type::clock::now() - std::chrono::days(20));
  CHECK(run({"doctor"}).out == containing("lacks the security updates of the last 20 days"));
  REQUIRE(run({"image", "renew"}).code == 0);
  CHECK(run({"doctor"}).out.find("stale") == std::string::npos);
}

}  // namespace
}  // namespace ramet::testing
