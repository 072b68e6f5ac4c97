// The stand-in runs a spec's steps on this host, so these specs touch only their own directory.

#include "ramet/tests/cli/commands.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

TEST_CASE_METHOD(Commands,
                 "A spec's build goes to the standard error, and runs once until the cache is cleared") {
  const fs::path spec = directory / "vm.toml";
  std::ofstream(directory / "source") << "\x1b[31mcopied\x1b[0m\a\n";
  std::ofstream(spec) << "files = { source = 'source', path = " << directory / "copy" << " }\n"
                      << "setup = 'cat " << directory / "copy" << "; echo ran >> " << directory / "runs"
                      << "'\n";

  const Result built = node.run({"create", "--spec", spec});
  CHECK(built.err == containing("copied?\n"));
  REQUIRE(lines_of(built.out).size() == 1);
  CHECK(node.state(lines_of(built.out).front()) == "running");

  CHECK(node.state(node.create({"--spec", spec})) == "running");
  CHECK(read_file(directory / "runs") == "ran\n");
  CHECK(json_of({"cache", "clear"})["steps"] > 0);
  CHECK(node.state(node.create({"--spec", spec})) == "running");
  CHECK(read_file(directory / "runs") == "ran\nran\n");
}

TEST_CASE_METHOD(Commands, "Options override a spec that comes on the standard input") {
  const Result created = node.run({"create", "--json", "--cpus", "3", "--spec", "-", "--label", "b=new"},
                                  "cpus = 2\nmemory = '256M'\nlabels = { a = 'old', b = 'old' }");
  const json info = json::parse(created.out);
  CHECK(info["cpus"] == 3);
  CHECK(info["memory_bytes"] == 256 * kMiB);
  CHECK(info["labels"] == json{{"a", "old"}, {"b", "new"}});
  CHECK(info["dev_port"].is_null());
}

TEST_CASE_METHOD(Commands, "A spec that is wrong, or whose step fails, says so and leaves no VM") {
  const fs::path spec = directory / "vm.toml";
  check_refusal({"create", "--spec", spec}, spec);
  std::ofstream(spec) << "\ncpu = 2";
  check_refusal({"create", "--spec", spec}, spec.string() + ", line 2: unknown key 'cpu'");
  check_refusal({"create", "--image", "nope"}, "nope");
  check_refusal({"create", "--secret", "RAMET_TEST_UNSET"}, "'RAMET_TEST_UNSET' is not set");

  const Result failed =
      node.run({"create", "--spec", "-"}, R"(setup = 'printf "last \033[2Jwords"; exit 3')");
  CHECK(failed.code == 1);
  CHECK(failed.out.empty());
  CHECK(failed.err == containing("last ?[2Jwords"));
  CHECK(failed.err.find('\x1b') == std::string::npos);
  CHECK(node.list() == Words{vm});
}

TEST_CASE_METHOD(Commands, "Grants are given at a VM's creation, and changed later") {
  const std::string app = line({"repo", "create", "app"});
  const std::string docs = line({"repo", "create", "docs"});
  const std::string granted = node.create({"--grant", "app:write", "--grant", docs});
  const auto grants = [&] {
    const json info = node.inspect(granted);
    std::map<std::string, std::string> access;
    for (const json& grant : info["grants"]) {
      access[grant["repository"].get<std::string>()] = grant["access"].get<std::string>();
    }
    return json(access);
  };
  CHECK(grants() == json{{app, "write"}, {docs, "read"}});
  node.ramet({"set", "--revoke", "app", "--grant", "docs:write", granted});
  CHECK(grants() == json{{docs, "write"}});

  check_refusal({"set", granted, "--grant", "nope"}, "nope");
  check_refusal({"set", granted, "--grant", "app:push"}, "--grant: 'push' is not one of read, write");
  check_refusal({"set", granted, "--grant", "app", "--password-env", "PATH"}, "needs a --grant with a URL");
}

TEST_CASE_METHOD(Commands, "A URL without a port needs a dev server") {
  check_refusal({"url", vm}, "has no dev server");
}

}  // namespace
}  // namespace ramet::testing
