#include "ramet/api/specs/plan.h"

#include <algorithm>

#include "guest_scripts.h"
#include "ramet/api/access/digest.h"

namespace ramet {
namespace {

using api::Recipe;
using Steps = std::vector<Step>;

constexpr size_t kMaxSummaryBytes = 60;

// For the name of a step.
std::string summary_of(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
  const std::string_view line = text.substr(0, std::min(text.find_first_of("\r\n"), kMaxSummaryBytes));
  return printable(line) +
         (text.find_first_not_of("\r\n", line.size()) == std::string_view::npos ? "" : " ...");
}

std::string user_or_root(capnp::Text::Reader user) {
  return user.size() > 0 ? user : "root";
}

// A function of image_steps.sh. It leaves some to steps.sh, which is its first argument.
std::vector<std::string> in_image(std::vector<std::string> words) {
  words.insert(words.begin() + 1, kStepsScript);
  words.insert(words.begin(), {"/dev/.ramet/bin/sh", "-c", kImageStepsScript});
  return words;
}

template <typename Runner>
Action of_user(capnp::Text::Reader script, Runner runner) {
  const auto command = Message<api::Command>::build([&](auto root) {
    root.setArgv({"/bin/bash", "-ec", script});
    root.setUser(runner.getUser());
    root.setDirectory(runner.getDirectory());
  });
  return {command, "", in_image({"run_script", script})};
}

void add_unless_empty(Steps& steps, std::string name, std::vector<Action> actions) {
  if (!actions.empty()) {
    steps.push_back({std::move(name), std::move(actions)});
  }
}

void add_users(Steps& steps, Recipe::Reader recipe) {
  std::vector<Action> actions;
  for (const auto user : recipe.getUsers()) {
    std::vector<std::string> words = {"add_user", user.getName(), user.getSudo() ? "yes" : "no"};
    std::ranges::copy(items_of(user.getGroups()), std::back_inserter(words));
    actions.push_back(Action::of_script(words));
  }
  add_unless_empty(steps, "users", actions);
}

std::string items_for(capnp::List<Recipe::Variable>::Reader variables) {
  std::string items;
  for (const auto variable : variables) {
    items += concat(view(variable.getName()), "=", view(variable.getValue()), '\0');
  }
  return items;
}

void add_variables(Steps& steps, const char* kind, capnp::List<Recipe::Variable>::Reader variables) {
  if (const std::string items = items_for(variables); !items.empty()) {
    steps.push_back({kind, {Action::of_script({"add_variables", kind}, items)}});
  }
}

void add_files(Steps& steps, Recipe::Reader recipe, bool for_apt) {
  std::vector<Action> actions;
  for (const auto file : recipe.getFiles()) {
    if (view(file.getPath()).starts_with("/etc/apt/") == for_apt) {
      Action& action = actions.emplace_back(
          Action::of_script({"write_file", file.getPath(), concat(std::oct, file.getMode())},
                            std::string(view(bytes_of(file.getContent())))));
      action.command = action.command.with([&](auto root) { root.setUser(file.getUser()); });
    }
  }
  add_unless_empty(steps, for_apt ? "files for apt" : "files", actions);
}

void add_software(Steps& steps, Recipe::Reader recipe) {
  if (recipe.getPackages().size() > 0) {
    std::vector<std::string> words = {"install_packages"};
    std::ranges::copy(items_of(recipe.getPackages()), std::back_inserter(words));
    steps.push_back({"packages", {Action::of_script(words)}});
  }
  for (const auto runtime : recipe.getRuntimes()) {
    if (runtime.isNode()) {
      steps.push_back({"Node", {Action::of_script({"install_node"})}});
    } else {
      steps.push_back(
          {"Bun",
           {Action::of_script({"install_bun", runtime.getBun().size() > 0 ? runtime.getBun() : "1"})}});
    }
  }
}

void add_checkouts(Plan& plan, Recipe::Reader recipe, const std::vector<Source>& sources, const Base& base) {
  Steps& steps = plan.cached;
  std::vector<std::string> paths;
  for (const auto checkout : recipe.getRepositories()) {
    const Source& source = sources.at(paths.size());
    const auto grant = source.grant->getInfo();
    const std::string name = fs::path(view(grant.getGuestUrl())).stem();
    const std::string path =
        checkout.getPath().size() > 0 ? std::string(checkout.getPath()) : "/workspace/" + name;
    if (std::ranges::count(paths, path) > 0) {
      fail(ErrorCode::INVALID_ARGUMENT, "two repositories would be in ", printable(path),
           "; give one a path");
    }
    paths.push_back(path);
    const bool may_use_hosted = source.revision.may_have_submodules && grant.isHosted();
    const Action action = Action::of_script({"check_out", grant.getGuestUrl(), path,
                                             user_or_root(checkout.getUser()), source.revision.commit,
                                             source.revision.branch, may_use_hosted ? base.hosted_url : ""});
    steps.push_back({"repository " + name, {action}, grant.isHosted() ? grant.getHosted() : ""});
    // The grants decide which submodules are checked out.
    if (source.revision.may_have_submodules) {
      steps.back().salt += base.outside_grants + (may_use_hosted ? base.hosted_grants : "");
      plan.reads_outside_grants = true;
      plan.reads_hosted_grants |= may_use_hosted;
    }
  }
  const std::string owner = recipe.getUsers().size() > 0 ? recipe.getUsers()[0].getName() : "root";
  if (recipe.getDirectory().size() > 0) {
    steps.push_back({"directory", {Action::of_script({"set_directory", recipe.getDirectory(), owner})}});
  } else if (!paths.empty()) {
    steps.back().actions.push_back(Action::of_script({"set_directory", paths.front(), owner}));
  }
}

void add_default_user(Steps& steps, Recipe::Reader recipe) {
  if (recipe.getUser().size() > 0) {
    steps.push_back(
        {"user",
         {Action::of_script({"add_variables", "environment"}, concat(view(agent::DEFAULT_USER_VARIABLE.get()),
                                                                     "=", view(recipe.getUser()), '\0')),
          Action::of_script({"require_user", recipe.getUser()})}});
    steps.back().actions.back().runs_as_default_user = true;
  }
}

// To the step that has added the service, or else to a new one that runs in each VM.
void add_start(Plan& plan, const std::string& name, bool needs_secrets) {
  if (needs_secrets) {
    plan.own.push_back({plan.cached.back().name, {}});
  }
  (needs_secrets ? plan.own : plan.cached)
      .back()
      .actions.push_back(Action::of_script({"start_service", name, needs_secrets ? "0.1" : "1"}));
}

template <typename Service>
void add_service(Plan& plan, const std::string& title, const std::string& name, Service service,
                 const std::vector<std::string>& health = {}) {
  std::vector<std::string> words = {"add_service", name, user_or_root(service.getUser()),
                                    service.getDirectory()};
  std::ranges::copy(health, std::back_inserter(words));
  plan.cached.push_back({title, {Action::of_script(words, service.getCommand())}});
  add_start(plan, name, service.getNeedsSecrets());
}

void add_dev_server(Plan& plan, Recipe::DevServer::Reader server, const Deadlines& deadlines) {
  if (server.getInstall().size() > 0) {
    plan.cached.push_back({"dev server's install: " + summary_of(view(server.getInstall())),
                           {of_user(server.getInstall(), server)}});
  }
  const std::chrono::milliseconds given(server.getHealthTimeoutMillis());
  const auto patience = std::chrono::ceil<std::chrono::seconds>(given.count() > 0 ? given : deadlines.health);
  add_service(plan, "dev server", api::DEV_SERVER_NAME.get(), server,
              {concat(server.getPort()), server.getHealthPath(), concat(patience.count())});
}

// What a step has written is on the guest's disk before it counts as done, or a power cut would lose it.
void add_sync(Step& step) {
  step.actions.push_back({Message<api::Command>::build([](auto root) { root.setArgv({"/bin/sync"}); }),
                          "",
                          {"/dev/.ramet/bin/sync"}});
}

void add_resize(Plan& plan, const Resize& resize) {
  const bool reboots = resize->getCpus() + resize->getMemoryBytes() > 0;
  Steps& steps = plan.cached.empty() ? plan.own : plan.cached;
  steps.insert(
      steps.begin(),
      {reboots ? "rebooting, for another size than the snapshot's" : "growing the disk", {}, "", "", resize});
}

void chain_hashes(Steps& steps, std::string_view base) {
  std::string hash = sha256_hex(base);
  for (Step& step : steps) {
    hash = sha256_hex(hash + step.salt);
    for (const Action& action : step.actions) {
      for (const std::string& word : action.argv_in_image) {
        hash = sha256_hex(hash + word);
      }
      const kj::Array<capnp::word> canonical = capnp::canonicalize(*action.command);
      hash = sha256_hex(hash + sha256_hex(view(bytes_of(canonical.asBytes()))) + sha256_hex(action.input));
    }
    step.hash = hash;
  }
}

}  // namespace

Action Action::of_script(std::vector<std::string> words, std::string input) {
  std::vector<std::string> argv_in_image = in_image(words);
  words.insert(words.begin(), {"/bin/bash", "-c", kStepsScript});
  return {Message<api::Command>::build([&](auto root) { fill_texts(root.initArgv(words.size()), words); }),
          std::move(input), std::move(argv_in_image)};
}

Message<api::Command> Action::command_for(records::Guest::Reader guest) const {
  return command.with([&](auto root) {
    if (runs_oci_image(guest) && !argv_in_image.empty()) {
      fill_texts(root.initArgv(argv_in_image.size()), argv_in_image);
    }
    if (!runs_as_default_user) {
      root.initEnvironment(1)[0].setName(agent::DEFAULT_USER_VARIABLE.get());
    }
  });
}

Plan plan_steps(api::VmSpec::Reader spec, const std::vector<Source>& sources, const Base& base,
                const Deadlines& deadlines) {
  const auto recipe = spec.getRecipe();
  Plan plan;
  add_variables(plan.own, "secrets", spec.getSecrets());
  add_users(plan.cached, recipe);
  add_variables(plan.cached, "environment", recipe.getEnvironment());
  add_files(plan.cached, recipe, true);
  add_software(plan.cached, recipe);
  add_checkouts(plan, recipe, sources, base);
  add_files(plan.cached, recipe, false);
  unsigned number = 0;
  for (const auto script : recipe.getSetup()) {
    plan.cached.push_back({concat("setup ", ++number, ": ", summary_of(view(script.getScript()))),
                           {of_user(script.getScript(), script)}});
  }
  add_default_user(plan.cached, recipe);
  if (recipe.getEntrypoint()) {
    plan.cached.push_back(
        {"entry point", {Action::of_script({"add_entrypoint", api::ENTRYPOINT_NAME.get()})}});
    add_start(plan, api::ENTRYPOINT_NAME.get(), spec.getSecrets().size() > 0);
  }
  for (const auto service : recipe.getServices()) {
    add_service(plan, concat("service ", view(service.getName())), service.getName(), service);
  }
  if (recipe.hasDevServer()) {
    add_dev_server(plan, recipe.getDevServer(), deadlines);
  }
  if (base.may_have_secrets && !plan.cached.empty()) {
    plan.cached[0].actions.insert(plan.cached[0].actions.begin(), Action::of_script({"replace_secrets"}));
    if (spec.getSecrets().size() > 0) {
      plan.own[0].actions.push_back(Action::of_script({"restart_secret_readers"}));
    }
  } else if (base.may_have_secrets) {
    plan.own = {{"replacing the snapshot's secrets",
                 {Action::of_script({"replace_secrets"}, items_for(spec.getSecrets()))}}};
  }
  std::ranges::for_each(plan.cached, add_sync);
  if (!plan.own.empty()) {
    add_sync(plan.own.back());
  }
  if (base.resize) {
    add_resize(plan, *base.resize);
  }
  chain_hashes(plan.cached, base.name);
  return plan;
}

}  // namespace ramet
