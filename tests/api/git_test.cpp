#include <sys/socket.h>

#include <list>

#include "ramet/api/rpc/listening.h"
#include "ramet/schema/id.h"
#include "ramet/tests/api/granted.h"

namespace ramet::testing {
namespace {

std::vector<Message<api::Event>> pushes_on(const TestNode& node) {
  std::string cursor;
  auto events = Api(node).events_after(cursor);
  std::erase_if(events,
                [](const auto& event) { return event->getKind() != api::Event::Kind::REPOSITORY_PUSHED; });
  return events;
}

// A push that has begun, and whose pack never comes. The node has a git waiting for it.
class StalledPush {
 public:
  StalledPush(const TestNode& node, const std::string& origin, const std::string& path,
              const std::string& more_fields = "") {
    const TcpAddress address = TcpAddress::parse(origin.substr(origin.rfind('/') + 1));
    check(::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address.binary), address.size),
          "connect");
    const std::string command =
        concat(std::string(40, '0'), " ", std::string(40, '1'), " refs/heads/stalled");
    const std::string head =
        concat("POST ", path, "/git-receive-pack HTTP/1.1\r\nHost: git.localhost\r\n", more_fields,
               "Content-Length: 1000\r\n\r\n00", std::hex, command.size() + 4, command, "0000");
    check(::write(socket_.get(), head.data(), head.size()), "send a request");
    eventually("git ran", [&] { return runs_git(node); });
  }

  static bool runs_git(const TestNode& node) {
    return Background({"pgrep", "--parent", concat(node.pid()), "--exact", "bwrap"}).wait().code == 0;
  }

  [[nodiscard]] std::string status_line() const {
    std::string line;
    for (char byte = 0; ::read(socket_.get(), &byte, 1) == 1 && byte != '\r';) {
      line += byte;
    }
    return line;
  }

 private:
  File socket_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

TEST_CASE_METHOD(Granted, "Stock git pushes and clones, with each protocol, and each push is an event") {
  const std::string version = GENERATE("protocol.version=0", "protocol.version=2");
  node.ramet({"repo", "create", "app"});
  const std::string url = node.value({"repo", "url", "app"});
  const std::string first = copy.commit("file", "one");
  copy.git({"-c", version, "push", "--quiet", url, "main"});
  // Above git's buffer, so it comes in chunks.
  const std::string large = random_text(3 * kMiB, 1);
  const std::string second = copy.commit("large", large);
  copy.git({"-c", version, "push", "--quiet", url, "main"});

  // With so many refs, a fetch's request is compressed.
  for (int number = 0; number < 40; ++number) {
    copy.git({"branch", concat("b", number), copy.git({"commit-tree", "-m", concat(number), "HEAD^{tree}"})});
  }
  copy.git({"push", "--quiet", "--all", url});
  const WorkingCopy other;
  other.git({"-c", version, "clone", "--quiet", url, "clone"});
  CHECK(read_file(other.path() / "clone/large") == large);
  CHECK(lines_of(node.ramet({"repo", "branches", "app"})).size() == 41);

  const auto pushes = pushes_on(node);
  REQUIRE(pushes.size() == 3);
  const auto change = pushes[1]->getDetails().getPush().getChanges()[0];
  CHECK(concat(view(change.getName()), " ", view(change.getBefore()), " ", view(change.getAfter())) ==
        concat("refs/heads/main ", first, " ", second));
  CHECK(node.inspect(pushes[0]->getSubject())["stored_bytes"] > large.size());
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(Granted, "The first branch that is pushed becomes the default one") {
  const std::string id = node.value({"repo", "create", "app"});
  copy.commit("file", "one");
  copy.git({"push", "--quiet", node.value({"repo", "url", "app"}), "main:trunk"});
  CHECK(node.inspect(id)["default_branch"] == "trunk");
  CHECK(node.ramet({"repo", "show", "app", "file"}) == "one");
}

TEST_CASE_METHOD(
    Granted,
    "A repository is read in pages that stay at one commit, and a merge is compared with its first parent") {
  const std::string url = host_repository(node, "app", "one");
  copy.git({"pull", "--quiet", url, "main"});
  copy.git({"checkout", "--quiet", "-b", "side"});
  copy.commit("from side", "two");
  copy.git({"checkout", "--quiet", "main"});
  copy.commit("a/$(b)\n", "three");
  copy.git({"merge", "--quiet", "--no-edit", "side"});
  copy.git({"push", "--quiet", url, "main"});

  Api api(node);
  auto repository = api.client.repository("app");
  const auto changed = api.client.call(repository.diffRequest());
  REQUIRE(changed.getFiles().size() == 1);
  CHECK(view(changed.getFiles()[0].getPath()) == "from side");
  CHECK(node.ramet({"repo", "show", "app", "/a/$(b)\n"}) == "three");

  std::string cursor;
  Words commits;
  const Words expected = lines_of(copy.git({"rev-list", "HEAD"}));
  do {
    auto request = repository.listCommitsRequest();
    request.setLimit(1);
    request.setCursor(cursor);
    const auto page = api.client.call(request);
    commits.emplace_back(page.getCommits()[0].getId());
    cursor = page.getNextCursor();
    copy.commit("file", cursor);
    copy.git({"push", "--quiet", url, "main"});
  } while (!cursor.empty());
  CHECK(commits == expected);

  const auto code_of = [&](const char* revision, const char* path) {
    auto request = repository.listTreeRequest();
    request.setRevision(revision);
    request.setPath(path);
    return failure_of([&] { api.client.call(request); }).code;
  };
  CHECK(code_of("nowhere", "") == ErrorCode::NOT_FOUND);
  CHECK(code_of("main~1", "nothing") == ErrorCode::FILE_NOT_FOUND);
  CHECK(code_of("--output=x", "") == ErrorCode::INVALID_ARGUMENT);
  CHECK(code_of("", "../x") == ErrorCode::INVALID_ARGUMENT);
}

TEST_CASE_METHOD(Granted, "A VM and its forks may do what was granted, until it is revoked") {
  for (const char* name : {"writable", "readable", "other"}) {
    host_repository(node, name, name);
  }
  const std::string parent =
      node.create({"--egress", "none", "--grant", "writable:write", "--grant", "readable"});
  const std::string fork = node.fork(parent).front();
  node.kill(SIGKILL);
  node.up();
  for (const std::string& id : {parent, fork}) {
    CHECK(access_from(id, "/writable.git") == "write");
    CHECK(access_from(id, "/readable") == "read");
    CHECK(access_from(id, "/other.git") == "nothing");
    CHECK(access_from(id, "/writable.git/../other.git") == "nothing");
  }
  CHECK(access_from(vm, "/writable.git") == "nothing");
  CHECK(access_from(node.create({"--snapshot", node.snapshot(parent)}), "/writable.git") == "nothing");

  const StalledPush push(node, origin_in(fork), "/writable.git");
  node.ramet({"set", fork, "--grant", "writable:read", "--revoke", "readable"});
  CHECK(push.status_line() == "HTTP/1.1 403 Forbidden");
  eventually("git had ended", [&] { return !StalledPush::runs_git(node); });
  CHECK(access_from(fork, "/writable.git") == "read");
  CHECK(copy.run({"ls-remote", origin_in(fork) + "/readable.git"}).err ==
        containing("this VM has no grant for readable.git"));
  CHECK(node.run({"set", fork, "--revoke", "writeable"}).err == containing("no repository 'writeable'"));

  // A grant is for a repository, and not for its name.
  node.ramet({"repo", "rm", "writable"});
  host_repository(node, "writable", "new");
  CHECK(access_from(parent, "/writable.git") == "nothing");
}

TEST_CASE_METHOD(Granted, "A push ends with its token") {
  host_repository(node, "app", "one");
  const auto token = nlohmann::json::parse(node.ramet({"token", "create", "--repo", "app:write", "--json"}));
  const std::string gateway = "127.0.0.1:" + lines_of(read_file(node.home() / "gateway.port")).at(0);
  const StalledPush push(node, gateway, "/default/app.git",
                         concat("Authorization: Bearer ", token.at("secret").get<std::string>(), "\r\n"));
  node.ramet({"token", "revoke", token.at("id")});
  CHECK(push.status_line() == "HTTP/1.1 401 Unauthorized");
}

TEST_CASE_METHOD(
    Granted,
    "The next node finishes a push that its node did not live to record, and removes stray repositories") {
  const std::string url = host_repository(node, "app", "one");
  const fs::path directory = node.home() / "repositories" / node.value({"repo", "ls"});
  const fs::path stray = node.home() / "repositories" / RepositoryId::generate().str();
  node.ramet({"set", vm, "--grant", "app:write"});
  const StalledPush push(node, origin_in(vm), "/app.git");
  node.kill(SIGKILL);
  copy.git({"--git-dir", directory, "branch", "late", "main"});
  replace_file(directory / "refs/heads/main.lock", "");
  fs::create_directory(stray);

  node.up();
  eventually("the push had its event", [&] { return pushes_on(node).size() == 2; });
  CHECK(node.ramet({"repo", "branches", "app"}) == "late\nmain\n");
  CHECK(!fs::exists(stray));
  copy.commit("file", "two");
  CHECK(copy.run({"push", "--quiet", "--force", url, "main"}).code == 0);
}

TEST_CASE_METHOD(Granted, "Repositories count toward the storage quota") {
  node.ramet({"tenant", "set", "small", "--storage", "1M"});
  const std::string url = host_repository(node, "app", random_text(700 * kKiB, 1), {"--tenant", "small"});
  copy.git({"pull", "--quiet", url, "main"});
  // The second is more than the sockets hold, so git is still sending when it is refused.
  for (const uint64_t size : {2 * kMiB, 24 * kMiB}) {
    copy.commit("file", random_text(size, 2));
    CHECK(copy.run({"push", url, "main"}).err == containing("exceeds maximum allowed size"));
    copy.git({"reset", "--quiet", "--hard", "HEAD~"});
  }
  copy.commit("file", random_text(700 * kKiB, 3));
  copy.git({"push", "--quiet", url, "main"});

  copy.commit("file", "small");
  CHECK(copy.run({"push", url, "main"}).err == containing("its quota is 1 MiB"));
  CHECK(node.run({"create", "--tenant", "small"}).err == containing("its quota is 1 MiB"));
  node.ramet({"repo", "rm", "app", "--tenant", "small"});
  CHECK(node.count_files("repositories") == 0);
  CHECK(node.run({"create", "--tenant", "small"}).code == 0);
}

TEST_CASE_METHOD(Granted, "Forks that are asked for at once can't all slip under the quota") {
  node.ramet({"tenant", "set", "small", "--storage", "1M"});
  host_repository(node, "app", random_text(700 * kKiB, 1), {"--tenant", "small"});
  std::list<Background> forking;
  while (forking.size() < 8) {
    forking.emplace_back(node.command({"repo", "create", "--fork", "app", "--tenant", "small"}));
  }
  CHECK(std::ranges::count_if(forking, [](Background& each) { return each.wait().code == 0; }) == 1);
  CHECK(node.count_files("repositories") == 2);
}

}  // namespace
}  // namespace ramet::testing
