#include "ramet/tests/cli/commands.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

// With a repository, and a working copy for it.
struct Repositories : Commands {
  // Returns the commit's id.
  std::string push(const std::string& file, std::string_view content) const {
    std::string commit = copy.commit(file, content);
    copy.git({"push", line({"repo", "url", "app"}), "main"});
    return commit;
  }

  std::string app = line({"repo", "create", "app"});
  WorkingCopy copy;
};

TEST_CASE_METHOD(Repositories, "Repositories are made, forked, listed and deleted") {
  const std::string commit = push("a", "one\n");
  // A name may be a command's too.
  const std::string fork = line({"repo", "create", "tree", "--fork", "app"});
  CHECK(lines_of(node.ramet({"repo", "ls"})) == Words{app, fork});
  CHECK(json_of({"repo", "ls"})[1]["name"] == "tree");
  CHECK(node.inspect(app)["default_branch"] == "main");

  node.ramet({"rm", app});
  CHECK(line({"repo", "log", "tree"}) == commit);
  CHECK(node.run({"repo", "rm", "app", "tree"}).code == 1);
  CHECK(node.ramet({"repo", "ls"}).empty());
}

TEST_CASE_METHOD(Repositories, "A repository is read without a clone") {
  const std::string bytes("\0\x1b[2J\xff", 6);
  const std::string first = push("src/a", "one\n");
  const std::string second = push("src/a", "two\n");
  const std::string third = push("binary", bytes);

  CHECK(json_of({"repo", "branches", "app"}) == json::array({{{"name", "main"}, {"commit", third}}}));
  CHECK(lines_of(node.ramet({"repo", "log", "app"})) == Words{third, second, first});
  CHECK(line({"repo", "log", "app", "--path", "src", "--count", "1"}) == second);
  CHECK(json_of({"repo", "log", "app", second})[0]["parents"] == json::array({first}));
  CHECK(lines_of(node.ramet({"repo", "tree", "app"})) == Words{"binary", "src"});
  CHECK(json_of({"repo", "tree", "app", "src", "--revision", first})[0]["size_bytes"] == 4);
  CHECK(node.ramet({"repo", "show", "app", "src/a", "--revision", first}) == "one\n");
  CHECK(node.ramet({"repo", "show", "app", "binary"}) == bytes);
  CHECK(node.ramet({"repo", "diff", "app", second}) == containing("-one\n+two\n"));
  CHECK(json_of({"repo", "diff", "app", "--base", first}).size() == 2);
  check_refusal({"repo", "log", "app", "nope"}, "nope");
}

TEST_CASE_METHOD(Repositories, "What a repository holds reaches a terminal only as text") {
  push("a\x1b[2J", "b\x1b[2J");
  CHECK(on_terminal({"repo", "tree", "app"}) == "NAME   KIND  SIZE\r\na?[2J  file  5 bytes\r\n");
  CHECK(on_terminal({"repo", "show", "app", "a\x1b[2J"}) == "b?[2J\r\n");
  CHECK(on_terminal({"repo", "diff", "app"}) == containing("+b?[2J\r\n"));
  CHECK(on_terminal({"repo", "log", "app"}).ends_with("  test    Write a?[2J\r\n"));
}

TEST_CASE_METHOD(Repositories, "A repository's URL allows what was asked for, until its token is revoked") {
  push("a", "one\n");
  const json reading = json_of({"repo", "url", "app", "--access", "read"});
  const std::string url = reading["url"];
  CHECK(copy.run({"ls-remote", url}).out == containing("refs/heads/main"));
  CHECK(copy.run({"push", url, "main:other"}).code != 0);
  node.ramet({"token", "revoke", reading["token"]["id"]});
  CHECK(copy.run({"ls-remote", url}).code != 0);

  const std::string bare = line({"repo", "url", "app", "--no-token"});
  CHECK(node.inspect(app)["url"] == bare);
  const std::string token = line({"token", "create", "--repo", "app"});
  CHECK(run_with({"RAMET_TOKEN=" + token}, {"repo", "url", "app"}).out == bare + "\n");
}

TEST_CASE_METHOD(Repositories, "Events show what was pushed") {
  const std::string commit = push("a", "one\n");
  CHECK(event_with("repositoryPushed") ==
        containing(app + " repositoryPushed refs/heads/main none.." + commit.substr(0, 12)));
  CHECK(json::parse(event_with("repositoryPushed", {"--json"}))["changes"] ==
        json::array({{{"name", "refs/heads/main"}, {"before", nullptr}, {"after", commit}}}));
}

TEST_CASE_METHOD(Commands, "A wrong command within a group gets one clear line, and a bare group its help") {
  check_refusal({"repo", "frobnicate"}, "there is no command 'repo frobnicate'; see `ramet repo --help`");
  check_refusal({"repo", "show", "app"}, "see `ramet repo show --help`");
  check_refusal({"repo", "create", "--from", "git@example.com:a.git"}, "https://");
  const Result bare = node.run({"repo"});
  CHECK(bare.code == 2);
  CHECK(bare.err == containing("branches"));
}

}  // namespace
}  // namespace ramet::testing
