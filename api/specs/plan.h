// From a spec to the commands that a guest runs for it. None of this has effects.
#pragma once

#include "ramet/api/git/repositories.h"

namespace ramet {

using Resize = Message<api::Vm::ResizeParams>;

struct Action {
  Message<api::Command> command;
  std::string input{};
  std::vector<std::string> argv_in_image{};  // If an OCI image needs another.
  bool runs_as_default_user = false;         // Otherwise a command that names no user is root's.

  // A function of steps.sh and of image_steps.sh, and its arguments.
  static Action of_script(std::vector<std::string> words, std::string input = "");

  [[nodiscard]] Message<api::Command> command_for(records::Guest::Reader guest) const;
};

struct Step {
  std::string name;
  std::vector<Action> actions;
  std::string salt{};              // What else its result depends on.
  std::string hash{};              // Of the steps up to this one.
  std::optional<Resize> resize{};  // In place of actions.
};

struct Plan {
  std::vector<Step> cached;
  std::vector<Step> own;  // They run in each new VM.

  // Which of the spec's grants the cached ones need, for submodules.
  bool reads_hosted_grants = false;
  bool reads_outside_grants = false;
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
  std::optional<Resize> resize{};  // From a snapshot's size to the spec's.
  std::string hosted_grants{};     // These two name the repositories that the new VM may read.
  std::string outside_grants{};
  std::string hosted_url{};  // What the URLs of the tenant's repositories begin with.
};

// The spec is valid.
Plan plan_steps(api::VmSpec::Reader spec, const std::vector<Source>& sources, const Base& base,
                const Deadlines& deadlines);

}  // namespace ramet
