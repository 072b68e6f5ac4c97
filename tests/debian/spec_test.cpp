#include <boost/algorithm/string/replace.hpp>

#include "ramet/tests/access_cases.h"
#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {
namespace {

const std::string kWholeSpec = R"toml(
  users = [{ name = "dev", groups = ["builders"], sudo = true }]
  environment = { ODD = '''@odd@''' }
  directory = '''/srv/@odd@'''
  packages = ["greeting"]
  files = [
    { path = "/etc/apt/sources.list.d/debian.sources", content = "" },
    { path = "/etc/apt/sources.list", content = "deb [trusted=yes] http://server.test/ ./" },
    { path = '''@odd@''', content = '''@odd@''', mode = "600", user = "dev" },
    { path = "server.py", source = ")toml" RAMET_SOURCE_DIR R"toml(/tests/rig/web_server.py" },
  ]
  setup = [{ script = 'echo "built with [${KEY-}] as $(id -Gn)" > built', user = "dev" }]
  build_egress = "open"
  policy.egress = "none"

  [[services]]
  name = "worker"
  command = 'printf "%s|%s" "$KEY" "$ODD" > worked; exec sleep infinity'
  user = "dev"
  directory = '''/srv/@odd@'''
  needs_secrets = true

  [dev_server]
  command = 'echo $$ > pid; exec python3 -u server.py $PORT'
  port = 8000
  user = "dev"
)toml";

struct Specified : Debian {
  [[nodiscard]] Result create_from(const std::string& spec, Words options = {}) const {
    options.insert(options.begin(), {"create", "--spec", "-"});
    return node.run(options, spec);
  }

  static std::string id_in(const Result& created) {
    INFO(created.err);
    REQUIRE(created.code == 0);
    return lines_of(created.out).at(0);
  }
};

TEST_CASE_METHOD(Specified,
                 "A VM and its fork may write one repository and read two, and do nothing to a fourth",
                 "[debian][specs]") {
  const std::string writable = host_repository(node, "writable", "first\n");
  host_repository(node, "fourth", "hidden\n");
  const std::string history = host_repository(node, "history", "old\n");
  const WorkingCopy copy;
  copy.git({"pull", "--quiet", history, "main"});
  const std::string old = copy.git({"rev-parse", "HEAD"});
  copy.commit("file", "outside\n");
  copy.git({"push", "--quiet", history, "main"});
  copy.git({"clone", "--quiet", "--bare", ".", PrivateNetwork::web_root() / "git/private.git"});

  const std::string spec = concat(R"(
    repositories = [
      { name = "history", revision = ")",
                                  old, R"(" },
      { url = "http://server.test/git/private.git", password = "secret" },
      { name = "writable", access = "write", user = "agent" },
    ]
    policy.egress = "none")");
  std::ignore = id_in(create_from(spec));
  copy.commit("file", "second\n");
  copy.git({"push", "--quiet", "--force", writable, "main"});
  const Result created = create_from(spec);
  CHECK(created.err == containing("repository private (cached)\n[3/3] repository writable\n"));
  const std::string vm = id_in(created);
  const std::string fork = node.fork(vm).front();
  node.ramet({"suspend", fork});

  for (const std::string& id : {vm, fork}) {
    CHECK(node.shell(id, R"(
      cat file ../private/file ../writable/file
      for name in history private writable; do
        git -C ../$name fetch -q && echo "fetched"
        git -C ../$name push -q origin HEAD:refs/heads/$HOSTNAME 2>&1 | grep -o 'may only read' || echo pushed
      done
      git ls-remote http://127.0.0.1:702/fourth.git 2>&1 | grep -o 'no grant')") ==
          "old\noutside\nsecond\nfetched\nmay only read\nfetched\nmay only read\nfetched\npushed\nno grant");
  }
  CHECK(lines_of(node.ramet({"repo", "branches", "writable"})) == Words{"main", vm, fork});
  CHECK(node.ramet({"repo", "branches", "history"}) == "main\n");

  const Words commit_and_push = {
      "exec", "--user", "agent", "--cwd", "../writable",
      fork,   "--",     "sh",    "-c",    "echo more >> file; git commit -qam More; git push -q"};
  node.ramet(commit_and_push);
  CHECK(node.ramet({"repo", "show", "writable", "file"}) == "second\nmore\n");
  CHECK(node.shell(fork,
                   "grep -rlE 'secret|Authorization' /etc/gitconfig /etc/ramet/gitconfig "
                   "/workspace/*/.git/config; true")
            .empty());
  node.ramet({"set", fork, "--revoke", "writable"});
  CHECK(node.run(commit_and_push).err == containing("no grant for writable.git"));
  CHECK(create_from("repositories = [{ name = 'history', revision = 'v9' }]").err ==
        containing("has no revision 'v9'"));
}

TEST_CASE_METHOD(Specified,
                 "A spec's VM has all that it names, as text, with a warm dev server and secrets of its own",
                 "[debian][specs]") {
  Background({RAMET_SOURCE_DIR "/tests/debian/make-repositories", PrivateNetwork::web_root()}).wait();
  const std::string odd = "it's \"$(cd; touch pwned)\" %h\\\n`x`";
  const std::string spec = boost::replace_all_copy(kWholeSpec, "@odd@", odd);
  const std::string first = id_in(create_from(spec, {"--secret", "KEY=first-key"}));
  const Result repeated = create_from(spec, {"--secret", "KEY=" + odd});
  CHECK(repeated.err.find("setup") == std::string::npos);
  const std::string vm = id_in(repeated);

  const auto fetch = [&](const std::string& id, const char* path) {
    const Preview preview(node, id, "8000");
    return Background({"curl", "--silent", "--noproxy", "*", "--header", "X-Ramet-Token: " + preview.token,
                       preview.origin + path})
        .wait()
        .out;
  };
  const std::string pid = fetch(vm, "/pid");
  CHECK(fetch(first, "/pid") == pid);
  CHECK(fetch(vm, "/built") == "built with [] as dev builders\n");
  CHECK(node.value({"url", vm}).starts_with("http://8000-"));
  CHECK(node.shell(vm, R"(until [ -s worked ]; do sleep 0.5; done
    cat worked "$ODD" /opt/greeting; stat -c '%U %a' "$ODD"; ls /root/pwned /home/*/pwned 2> /dev/null; grep -r first-key /etc/ramet
    runuser -u dev -- sudo -n id -un)") == concat(odd, "|", odd, odd, "installed\ndev 600\nroot"));
  CHECK(node.ramet({"ssh", "dev@" + vm, "--", "printenv KEY"}) == odd + "\n");

  CHECK(node.ramet({"logs", vm, "--dev"}) == containing("8000\n"));
  node.ramet({"restart", vm});
  CHECK(fetch(vm, "/pid") != pid);
  CHECK(node.run({"restart", vm, "nothing"}).err == containing("has no service 'nothing'"));
  CHECK(node.inspect(node.fork(vm).front())["dev_port"] == 8000);

  const Result failed =
      create_from("setup = ['echo \"has [$KEY]\"; false']", {"--snapshot", node.snapshot(vm)});
  CHECK(failed.err == containing("\nhas []\n"));
}

TEST_CASE_METHOD(Specified,
                 "A dev server that never gets healthy is named, with its output, and leaves nothing",
                 "[debian][specs]") {
  node.ramet({"rm", node.create()});
  node.ramet({"cache", "clear"});
  Api api(node);
  api.wait_until_settled();
  const uint64_t stored = api.node_info()->getStoredBytes();
  const Result silent =
      create_from("[dev_server]\ncommand = 'echo starting up; sleep infinity'\nhealth_timeout = '5s'");
  CHECK(silent.err == containing("the step 'dev server' failed"));
  CHECK(silent.err == containing("starting up\n"));
  CHECK(silent.err == containing("not healthy within 5 s: http://localhost:3000/ gave no answer"));
  CHECK(create_from("dev_server = 'no-such-program'").err ==
        containing("no-such-program: command not found"));
  CHECK(node.list().empty());
  api.wait_until_settled();
  CHECK(api.node_info()->getStoredBytes() == stored);
}

}  // namespace
}  // namespace ramet::testing
