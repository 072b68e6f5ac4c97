#pragma once

#include "ramet/cluster/git/repositories.h"

// From a spec to the commands that a guest runs for it. None of this has effects.
namespace ramet {

struct Action {
  Message<api::Command> command;
  std::string input{};

  // A function of steps.sh, and its arguments.
  static Action of_script(std::vector<std::string> words, std::string input = "");
};

struct Step {
  std::string name;
  std::vector<Action> actions;
  std::string salt{};  // What else its result depends on.
  std::string hash{};  // Of the steps up to this one.
};

struct Plan {
  std::vector<Step> cached;
  std::vector<Step> own;      // They run in each new VM.
  bool reads_grants = false;  // The cached ones need the spec's grants, for submodules.
};

// One of a recipe's repositories, as it stands now.
struct Source {
  Message<records::Grant> grant;
  Revision revision;
};

// What the first step starts from.
struct Base {
  std::string name;  // Changes whenever that does.
  bool may_have_secrets = false;
  std::string grants{};  // Names all the repositories that the new VM may read.
};

// The spec is valid.
Plan plan_steps(api::VmSpec::Reader spec, const std::vector<Source>& sources, const Base& base,
                const Deadlines& deadlines);

}  // namespace ramet
