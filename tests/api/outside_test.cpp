#include "ramet/actors/rules/git_remote.h"
#include "ramet/tests/api/granted.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {
namespace {

Remote parse_remote(const std::string& url) {
  return Remote::parse(*Message<api::Remote>::build([&](auto root) { root.setUrl(url); }));
}

// tests/rig/outside.py has the servers, and their names.
struct WithOutside : Granted {
  WithOutside() : Granted(enter_network()), head(copy.commit("file", "outside")) {
    fs::remove_all(PrivateNetwork::web_root() / "git");
    for (const char* name : {"git/public.git", "git/private.git"}) {
      copy.git({"clone", "--quiet", "--bare", ".", PrivateNetwork::web_root() / name});
    }
  }

  static std::string enter_network() {
    PrivateNetwork::enter_once();
    return concat("[git]\nca_file = ", PrivateNetwork::web_root() / "certificate.pem", "\n");
  }

  std::string head;
};

TEST_CASE("A repository's URL is taken apart, and its password kept out of it") {
  const Remote remote = parse_remote("HTTPS://me:p%40ss@[2600::1]:8443/a%20b/../c.git/");
  CHECK(remote.url() == "https://[2600::1]:8443/c.git");
  CHECK(concat(remote.host(), " ", remote.port(), " ", remote.username, " ", remote.password) ==
        "2600::1 8443 me p@ss");
  CHECK(parse_remote("http://server.test/a").port() == 80);
  for (const char* url :
       {"", "/etc", "file:///etc", "ssh://me:hidden@server.test/a", "ext::sh -c x", "http:///a",
        "http://server.test:99999/a", "http://server.test/a?b", "http://server.test\r\n/a"}) {
    const Failure failure = failure_of([&] { parse_remote(url); });
    CHECK(failure.code == ErrorCode::INVALID_ARGUMENT);
    CHECK(failure.message.find("hidden") == std::string::npos);
  }
}

TEST_CASE_METHOD(WithOutside,
                 "A repository is imported from where the egress policy allows, and from nowhere else",
                 "[outside]") {
  for (const char* url :
       {"http://server.test/git/public.git", "https://me:secret@server.test/git/private.git",
        "http://[2600::1]/git/public.git"}) {
    CHECK(node.value({"repo", "log", node.value({"repo", "create", "--from", url})}) == head);
  }
  CHECK(Background({"grep", "-r", "secret", node.home() / "repositories"}).wait().out.empty());

  const auto refusal = [&](const std::string& origin, const char* name = "public") {
    return node.run({"repo", "create", "--from", concat(origin, "/git/", name, ".git")}).err;
  };
  for (const char* host :
       {"127.0.0.1", "localhost", "2130706433", "[::1]", "[::ffff:127.0.0.1]", "10.0.0.1", "169.254.169.254",
        "11.0.1.1", "rebound.server.test", "11.0.0.129", "[2600::8001]"}) {
    CHECK(refusal(concat("http://", host)) == containing("egress policy"));
  }
  CHECK(refusal("http://missing.test") == containing("cannot find the address of missing.test"));
  CHECK(refusal("https://other.test") == containing("cannot connect to other.test"));
  CHECK(refusal("http://server.test", "private") == containing("cannot read"));
  CHECK(node.count_files("repositories") == 3);
}

TEST_CASE_METHOD(WithOutside,
                 "A redirect is followed under the same rules, and credentials stay with their host",
                 "[outside]") {
  const auto import = [&](const std::string& url) { return node.run({"repo", "create", "--from", url}); };
  const std::string moved = "http://me:secret@server.test/moved/";
  CHECK(import(moved + "other.test/git/public.git").code == 0);
  CHECK(import(moved + "server.test/git/private.git").code == 0);
  CHECK(import(moved + "other.test/git/private.git").err == containing("cannot read"));
  CHECK(import(moved + "10.0.0.1/git/public.git").err == containing("egress policy"));
  CHECK(import("http://server.test/loop").err == containing("redirects more than 5 times"));
  CHECK(import("https://server.test/moved/server.test/git/public.git").err == containing("less secure"));

  const std::string granted = node.create({"--grant", moved + "server.test/git/private.git:write"});
  CHECK(access_from(granted, "/http/server.test/moved/server.test/git/private.git") == "write");
}

TEST_CASE_METHOD(WithOutside,
                 "A VM reaches an outside repository with its grant's credentials, which no call returns",
                 "[outside]") {
  const std::string granted = node.create(
      {"--egress", "none", "--grant", "https://me:secret@server.test/git/private.git:write", "--grant",
       "http://server.test/git/public.git", "--grant", "http://10.0.0.1/git/public.git", "--grant",
       "https://other.test/git/public.git", "--grant", "http://other.test/git/private.git"});
  CHECK(access_from(granted, "/https/server.test/git/private.git") == "write");
  CHECK(copy.git({"--git-dir", PrivateNetwork::web_root() / "git/private.git", "show",
                  granted + ":pushed"}) == granted);
  CHECK(access_from(granted, "/http/server.test/git/public.git") == "read");
  CHECK(access_from(granted, "/http/server.test/git/private.git") == "nothing");
  CHECK(node.ramet({"inspect", granted}).find("secret") == std::string::npos);

  CHECK(node.run({"set", granted, "--revoke", "https://server.test/git/Private.git"}).err ==
        containing("no grant for"));
  node.ramet({"set", granted, "--revoke", "https://server.test/git/private"});
  CHECK(access_from(granted, "/https/server.test/git/private.git") == "nothing");

  const auto refusal = [&](const char* path) {
    return copy.run({"ls-remote", origin_in(granted) + path}).err;
  };
  CHECK(refusal("/http/10.0.0.1/git/public.git") == containing("egress policy"));
  CHECK(refusal("/https/other.test/git/public.git") == containing("certificate"));
  CHECK(refusal("/http/other.test/git/private.git") == containing("status 401"));
}

}  // namespace
}  // namespace ramet::testing
