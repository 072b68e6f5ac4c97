#include <regex>

#include "ramet/tests/cli/commands.h"

namespace ramet::testing {
namespace {

// The command line's help needs no running node.
struct Help {
  [[nodiscard]] Words commands_after(Words words) const {
    words.insert(words.begin(), {"complete", "--"});
    words.emplace_back("");
    return lines_of(node.ramet(words));
  }

  [[nodiscard]] std::string help_of(Words words) const {
    words.emplace_back("--help");
    return node.ramet(words);
  }

  // Each option in an example must be one of the command's. What follows "--" is the guest's.
  void check_example(const Words& words) const {
    const std::string help = help_of(words);
    const std::string name = concat("ramet ", words.front(), words.size() > 1 ? " " + words.back() : "");
    const size_t start = help.find("\nExample");
    INFO(name);
    REQUIRE(start != std::string::npos);
    const std::string examples = help.substr(start, help.find("\n\n", start) - start);
    CHECK(examples == containing(name));
    const std::string ours = std::regex_replace(examples, std::regex(" -- .*|\\$\\(ramet exec .*"), "");
    const std::regex option("--[a-z-]+");
    const bool is_group = !commands_after(words).empty();
    for (std::sregex_iterator each(ours.begin(), ours.end(), option);
         !is_group && each != std::sregex_iterator(); ++each) {
      CHECK(help.substr(0, start) == containing(each->str() + " "));
    }
  }

  TestNode node{TestNode::with_test_vmm()};
};

TEST_CASE_METHOD(Help, "The help has each command in a group, and an example for each") {
  const std::string help = help_of({});
  CHECK(help == containing("\nWork in a VM:\n  exec "));
  const Words commands = commands_after({});
  REQUIRE(commands.size() > 40);
  for (const std::string& command : commands) {
    CHECK(help == containing(concat("\n  ", command, " ")));
    check_example({command});
    for (const std::string& inner : commands_after({command})) {
      check_example({command, inner});
    }
  }
}

TEST_CASE_METHOD(Help, "A mistyped command or option gets a suggestion") {
  const auto [words, advice] = GENERATE(table<Words, std::string>({
      {{"froK", "web"}, "did you mean `ramet fork`?"},
      {{"snap", "web"}, "did you mean `ramet snapshot`?"},
      {{"list"}, "did you mean `ramet ls`?"},
      {{"repo", "brances", "app"}, "did you mean `ramet repo branches`?"},
      {{"token", "delete", "x"}, "did you mean `ramet token revoke`?"},
      {{"create", "--memroy=1G"}, "did you mean `--memory`?"},
      {{"ls", "--lable", "x"}, "'--lable' is not expected; did you mean `--label`?"},
      {{"inspect", "--", "web", "db"}, "'db' is not expected"},
      {{"frobnicate"}, "see `ramet --help`"},
      {{"vm", "fork"}, "there is no command 'vm'"},
  }));
  const Result result = node.run(words);
  CHECK(result.code == 2);
  CHECK(result.err == containing(advice));
}

TEST_CASE_METHOD(Help, "`help` before a command shows its help, and runs nothing") {
  CHECK(node.ramet({"help"}) == help_of({}));
  CHECK(node.ramet({"help", "exec"}) == help_of({"exec"}));
  CHECK(node.ramet({"help", "token", "revoke"}) == help_of({"token", "revoke"}));
  CHECK(node.ramet({"help", "down"}) == help_of({"down"}));
}

}  // namespace
}  // namespace ramet::testing
