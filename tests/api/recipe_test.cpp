// The stand-in runs commands on this host, so these recipes have only scripts and files.

#include "ramet/api/specs/plan.h"
#include "ramet/api/specs/rules.h"
#include "ramet/node/host.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

using Spec = Message<api::VmSpec>;

struct Built : StandIn {
  using StandIn::StandIn;

  // Each step notes its word in the file `ran`.
  [[nodiscard]] Words creation(const Words& words, const std::string& last_script = "") const {
    const fs::path file = directory / concat("spec-", ++specs, ".toml");
    nlohmann::json scripts;
    for (const std::string& word : words) {
      scripts.push_back(concat("cd ", directory.path(), "; echo ", word, " | tee -a ran; ",
                               &word == &words.back() ? last_script : ""));
    }
    std::ofstream(file) << "setup = " << scripts;
    return {"create", "--spec", file};
  }

  [[nodiscard]] Words ran() const {
    return fs::exists(directory / "ran") ? lines_of(read_file(directory / "ran")) : Words();
  }

  static constexpr const char* kHold = "until [ -e go ] || [ ! -e ran ]; do sleep 0.01; done";

  TemporaryDirectory directory;
  mutable int specs = 0;
};

TEST_CASE_METHOD(Built, "A repeated spec runs nothing, and a changed one only the steps from the change on") {
  CHECK(node.run(creation({"a", "b"})).err == containing("[2/2] setup 2"));
  node.ramet({"down"});
  node.up();
  node.ramet(creation({"a", "b"}));
  CHECK(ran() == Words{"a", "b"});
  CHECK(node.run(creation({"a", "c"})).err == containing("(cached)"));
  node.ramet(creation({"d", "b"}));
  CHECK(ran() == Words{"a", "b", "c", "d", "b"});

  Words larger = creation({"a"});
  larger.insert(larger.end(), {"--cpus", "2"});
  node.ramet(larger);
  CHECK(ran().size() == 6);
  CHECK(node.list().size() == 6);
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(Built, "Equal requests share one build, which goes on until the last has left") {
  std::optional<Background> first(node.command(creation({"shared"}, kHold)));
  eventually("the step ran", [&] { return !ran().empty(); });
  // Its output shows that it has joined.
  Background second({"bash", "-c", "\"$@\" 2>&1", "-", "env", "RAMET_HOME=" + node.home().string(),
                     sibling_program("ramet"), "create", "--spec", creation({"shared"}, kHold).back()});
  eventually("it had joined", [&] { return second.output_so_far() == containing("\nshared\n"); });
  first.reset();
  replace_file(directory / "go", "");
  CHECK(second.wait().code == 0);
  CHECK(ran() == Words{"shared"});
  CHECK(node.list().size() == 2);
}

TEST_CASE_METHOD(Built, "A build leaves no VM behind when its caller or its node ends") {
  const bool kills_node = GENERATE(false, true);
  std::optional<Background> creating(node.command(creation({"held"}, kHold)));
  eventually("the step ran", [&] { return !ran().empty(); });
  CHECK(node.list().size() == 2);
  if (kills_node) {
    node.kill(SIGKILL);
    node.up();
  }
  creating.reset();
  eventually("its VM was gone", [&] { return node.list() == Words{vm}; });
  replace_file(directory / "go", "");
}

TEST_CASE_METHOD(Built, "A step that fails, floods or hangs is named, with the end of its output") {
  Api api(node);
  const auto failure_for = [&](const char* script) {
    auto request = api.client.tenant().createRequest();
    request.getSpec().getRecipe().initSetup(1)[0].setScript(script);
    return failure_of([&] { api.client.call(request); });
  };
  const Failure failed = failure_for(R"(yes | head -c 9M; printf 'last\033[2J\377' >&2; exit 3)");
  CHECK(failed.code == ErrorCode::STEP_FAILED);
  CHECK(failed.message == containing("the step 'setup 1: yes | head"));
  CHECK(failed.message == containing("failed with status 3"));
  CHECK(failed.message.size() < 5 * kKiB);
  CHECK(failure_for(R"(printf 'last\033[2J\377'; false)").message.ends_with("last?[2J\xef\xbf\xbd"));
  CHECK(node.list() == Words{vm});

  const Built impatient("[deadlines]\nstep = '200ms'\n");
  CHECK(impatient.node.run(impatient.creation({"slow"}, "exec sleep 100")).err ==
        containing("longer than deadlines.step"));
}

TEST_CASE_METHOD(Built,
                 "Cached steps are evicted before sticky VMs, and one that is damaged is built again") {
  node.ramet({"tenant", "set", "acme"});
  const auto create = [&] {
    Words words = creation({"a"});
    words.insert(words.end(), {"--tenant", "acme"});
    node.ramet({"rm", node.value(words)});
  };
  const auto files = [&] {
    Api(node).wait_until_settled();
    return std::set<fs::path>(fs::directory_iterator(node.home() / "files"), {});
  };
  const auto before = files();
  create();
  for (const fs::path& file : files()) {
    if (!before.contains(file)) {
      fs::resize_file(file, 1);
    }
  }
  create();
  CHECK(ran().size() == 2);

  const std::string sticky = node.create({"--tenant", "acme", "--persistence", "sticky"});
  node.ramet({"suspend", sticky});
  Api(node).wait_until_settled();
  const uint64_t stored =
      nlohmann::json::parse(node.ramet({"usage", "--tenant", "acme", "--json"}))["total"]["stored_bytes"];
  node.ramet({"tenant", "set", "acme", "--storage", concat(stored - 1)});
  node.ramet({"rm", node.create({"--tenant", "acme"})});
  CHECK(node.state(sticky) == "suspended");
  node.ramet({"tenant", "set", "acme", "--storage", "0"});
  create();
  CHECK(ran().size() == 3);
}

TEST_CASE("Secrets, grants and credentials have no part in the cached steps, and a commit has") {
  const auto plan_for = [](const char* secret, const char* commit) {
    const auto spec = Spec::build([&](api::VmSpec::Builder root) {
      root.initSecrets(1)[0].setValue(secret);
      root.getRecipe().initRepositories(1)[0].getGrant().getSource().initOutside().setPassword(secret);
      root.getRecipe().getDevServer().setNeedsSecrets(true);
    });
    const auto grant = Message<records::Grant>::build([&](auto root) { root.setPassword(secret); });
    return plan_steps(*spec, {{grant, {commit, "main"}}}, {"base"}, {});
  };
  const Plan plan = plan_for("one", "a");
  REQUIRE(plan.own.size() == 2);
  CHECK(plan.own[0].actions[0].input == containing("one"));
  CHECK(plan_for("two", "a").cached.back().hash == plan.cached.back().hash);
  CHECK(plan_for("one", "b").cached.back().hash != plan.cached.back().hash);
}

TEST_CASE("A word that could pass for an option or a line of a unit file is refused by name") {
  const std::string word = GENERATE("-o", "a\nExecStart=x", "$(id)", "a b", "../a", "%h");
  const std::vector<std::function<void(api::Recipe::Builder)>> uses = {
      [&](auto recipe) { recipe.setPackages({word}); },
      [&](auto recipe) { recipe.initUsers(1)[0].setName(word); },
      [&](auto recipe) { recipe.initEnvironment(1)[0].setName(word); },
      [&](auto recipe) { recipe.initRuntimes(1)[0].setBun(word); },
      [&](auto recipe) { recipe.initServices(1)[0].setName(word); },
      [&](auto recipe) {
        recipe.getDevServer().setCommand("true");
        recipe.getDevServer().setUser(word);
      }};
  for (const auto& use : uses) {
    const Failure failure =
        failure_of([&] { require_valid_recipe(*Spec::build([&](auto root) { use(root.getRecipe()); })); });
    CHECK(failure.code == ErrorCode::INVALID_ARGUMENT);
    CHECK(failure.message == containing(printable(word)));
  }
}

}  // namespace
}  // namespace ramet::testing
