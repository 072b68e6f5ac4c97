// No push loses history, large histories can be read, and git sees only its repository.

#include "ramet/tests/api/granted.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

struct Hosted : Granted {
  Hosted() : url(host_repository(node, "app", "first")) { copy.git({"pull", "--quiet", url, "main"}); }

  [[nodiscard]] json repo(Words arguments) const {
    arguments.insert(arguments.begin(), "repo");
    arguments.emplace_back("--json");
    return json::parse(node.ramet(arguments));
  }

  // Adds these commands of `git fast-import` to the branch main, and pushes that.
  void import_and_push(const std::string& commands) const {
    const Result imported = Background(copy.command({"fast-import", "--quiet"}), commands).wait();
    REQUIRE(imported.err.empty());
    copy.git({"push", "--quiet", url, "main"});
  }

  static std::string commit_with(const std::string& message) {
    return concat("commit refs/heads/main\ncommitter test <test@server.test> 1 +0000\ndata ", message.size(),
                  "\n", message, "\n");
  }

  std::string url;
};

TEST_CASE_METHOD(Hosted, "A VM deletes or rewinds the default branch only if its grant says so") {
  node.ramet({"set", vm, "--grant", "app:write"});
  const std::string granted = origin_in(vm) + "/app.git";
  const std::string second = copy.commit("file", "second");
  copy.git({"push", "--quiet", granted, "main", "main:topic"});
  for (const char* refspec : {":main", "+main~:main"}) {
    const Result refused = copy.run({"push", granted, refspec});
    CHECK(refused.code != 0);
    CHECK(refused.err == containing("unless this VM's grant is REPO:rewrite"));
  }
  REQUIRE(repo({"log", "app"})[0]["id"] == second);
  copy.git({"push", "--quiet", granted, "+main~:topic"});
  copy.git({"push", "--quiet", granted, ":topic"});

  node.ramet({"set", vm, "--grant", "app:rewrite"});
  copy.git({"push", "--quiet", granted, "+main~:main"});
  CHECK(repo({"log", "app"}).size() == 1);
}

TEST_CASE_METHOD(Hosted,
                 "What a push overwrites outlasts git's clearing up, and can be restored for 30 days") {
  const std::string lost = copy.commit("file", "precious");
  copy.git({"push", "--quiet", url, "main", "main:refs/tags/v1"});
  CHECK(repo({"overwritten", "app"}).empty());
  copy.git({"push", "--quiet", url, "+main~:main"});
  copy.git({"push", "--quiet", url, ":refs/tags/v1"});
  const json kept = repo({"overwritten", "app"});
  REQUIRE(kept.size() == 2);
  CHECK(kept[0]["name"] == "refs/heads/main");
  CHECK(kept[1]["object"] == lost);

  CHECK(copy.git({"ls-remote", url}).find("ramet") == std::string::npos);
  CHECK(copy.run({"push", url, "main:refs/ramet/own"}).code != 0);
  copy.git({"--git-dir", fs::directory_iterator(node.home() / "repositories")->path(), "gc", "--quiet",
            "--prune=now"});
  node.ramet({"repo", "restore", "app", kept[0]["id"]});
  CHECK(node.ramet({"repo", "show", "app", "file"}) == "precious");

  node.ramet({"down"});
  node.use_shim();
  std::ofstream(node.shim() / "clock") << std::chrono::seconds(std::chrono::days(31)).count();
  node.up();
  CHECK(repo({"overwritten", "app"}).empty());
  CHECK(node.run({"repo", "restore", "app", kept[1]["id"]}).err == containing("in the last 30 days"));
}

TEST_CASE_METHOD(
    Hosted, "A branch whose name looks like its commit is kept too, and its space is freed after 30 days") {
  const std::string branch =
      "refs/heads/v1-3-g" + copy.commit("large", random_text(4 * kMiB, 1)).substr(0, 7);
  copy.git({"push", "--quiet", url, "HEAD:" + branch});
  copy.git({"push", "--quiet", url, ":" + branch});
  REQUIRE(repo({"overwritten", "app"}).size() == 1);

  node.ramet({"down"});
  node.use_shim();
  constexpr std::chrono::days kLater{31};
  std::ofstream(node.shim() / "clock") << std::chrono::seconds(kLater).count();
  for (const auto& entry : fs::recursive_directory_iterator(node.home() / "repositories")) {
    fs::last_write_time(entry, entry.last_write_time() - kLater);
  }
  node.up();
  node.ramet({"tenant", "set", "default", "--storage", "2M"});
  copy.git({"push", "--quiet", node.value({"repo", "url", "app"}), "main~:refs/heads/small"});
  CHECK(node.inspect("app")["stored_bytes"] < kMiB);
}

TEST_CASE_METHOD(Hosted, "A branch is compared with where it left another") {
  copy.commit("fixed", "");
  copy.git({"push", "--quiet", url, "HEAD:refs/heads/fix"});
  copy.git({"reset", "--quiet", "--hard", "HEAD~"});
  copy.commit("other", "");
  copy.git({"push", "--quiet", url, "main"});
  const json changed = repo({"diff", "app", "main...fix"});
  REQUIRE(changed.size() == 1);
  CHECK(changed[0]["path"] == "fixed");
  CHECK(node.ramet({"repo", "diff", "app", "main...fix"}).find("other") == std::string::npos);
  CHECK(node.run({"repo", "diff", "app", "main...nothing"}).err == containing("no revision 'nothing'"));
}

TEST_CASE_METHOD(Hosted, "A diff of 45,000 files, and a log of long messages, come whole") {
  constexpr size_t kFiles = 45'000;
  std::string commands = "blob\nmark :1\ndata 0\n" + commit_with("Add many") + "from refs/heads/main^0\n";
  for (size_t index = 0; index < kFiles; ++index) {
    commands += concat("M 644 :1 node_modules/", index / 100, "/", std::string(80, 'x'), index, "\n");
  }
  const std::string message(50'000, 'm');
  for (int count = 0; count < 120; ++count) {
    commands += commit_with(message);
  }
  import_and_push(commands);
  CHECK(repo({"diff", "app", "main~120"}).size() == kFiles);
  CHECK(lines_of(node.ramet({"repo", "diff", "app", "main~120"})).size() == 3 * kFiles);
  const json log = repo({"log", "app", "--count", "0"});
  CHECK(log.size() == 122);
  CHECK((log[119]["message"] == message));
}

TEST_CASE_METHOD(Hosted, "git sees its repository, and nothing else of the node's home") {
  const fs::path own = fs::directory_iterator(node.home() / "repositories")->path();
  host_repository(node, "other", "hidden");
  copy.commit("large", random_text(20 * kMiB, 1));
  copy.git({"push", "--quiet", url, "main"});
  // Nobody reads this pipe, so git stays.
  const Pipe unread = make_pipe();
  const Background showing(node.command({"repo", "show", "app", "large"}), "", unread.write_end.get());
  char first = 0;
  REQUIRE(::read(unread.read_end.get(), &first, 1) == 1);

  const auto running = processes_with("GIT_DIR=" + own.string());
  const auto git = std::ranges::find(running, "git", process_name);
  REQUIRE(git != running.end());
  const fs::path home = concat("/proc/", *git, "/root", node.home().string());
  CHECK(std::distance(fs::directory_iterator(home), {}) == 1);
  CHECK(std::distance(fs::directory_iterator(home / "repositories"), {}) == 1);
  CHECK(fs::read_symlink(concat("/proc/", *git, "/ns/net")) != fs::read_symlink("/proc/self/ns/net"));
}

}  // namespace
}  // namespace ramet::testing
