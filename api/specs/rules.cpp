#include "ramet/api/specs/rules.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "ramet/actors/guest/process.h"
#include "ramet/api/git/repositories.h"

namespace ramet {
namespace {

using api::Recipe;

constexpr size_t kMaxWordBytes = 128;

// Such words end up in unit files, and among the options of programs.
void require_word(const char* what, std::string_view word, std::string_view signs) {
  const auto is_plain = [](unsigned char letter) {
    return letter < 0x80 && (std::isalnum(letter) != 0 || letter == '_');
  };
  const auto is_allowed = [&](char letter) {
    return is_plain(letter) || signs.find(letter) != std::string_view::npos;
  };
  if (word.empty() || word.size() > kMaxWordBytes || word.starts_with('-') || word.starts_with('.') ||
      !std::ranges::all_of(word, is_allowed)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(word), "' can't be ", what, ": use up to ",
         kMaxWordBytes, " letters, digits and any of _", signs,
         signs.empty() ? "" : ", with no dash or dot in front");
  }
}

void require_user(capnp::Text::Reader user) {
  if (user.size() > 0) {
    require_word("a user's name", view(user), ".-");
  }
}

void require_path(const char* what, capnp::Text::Reader path, bool absolute = false) {
  require_no_nul(what, path);
  if (path.size() > api::MAX_PATH_BYTES || (absolute && path.size() > 0 && path[0] != '/')) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must be ", absolute ? "absolute, and " : "", "up to ",
         api::MAX_PATH_BYTES, " bytes long, and '", printable(view(path)), "' is not");
  }
}

template <typename Runner>
void require_runnable(const char* what, capnp::Text::Reader script, Runner runner) {
  require_no_nul(what, script);
  if (script.size() == 0 || script.size() > api::MAX_SCRIPT_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must have from 1 byte to ",
         format_bytes(api::MAX_SCRIPT_BYTES));
  }
  require_user(runner.getUser());
  require_path("a directory", runner.getDirectory());
}

template <typename List>
List bounded(const char* what, List list) {
  if (list.size() > api::MAX_RECIPE_ITEMS) {
    fail(ErrorCode::INVALID_ARGUMENT, "a spec may have up to ", api::MAX_RECIPE_ITEMS, " ", what, ", not ",
         list.size());
  }
  return list;
}

void require_variables(const char* what, capnp::List<Recipe::Variable>::Reader variables) {
  size_t bytes = 0;
  for (const auto variable : bounded(what, variables)) {
    const std::string_view name = view(variable.getName());
    require_word("a variable's name", name, "");
    if (name.front() <= '9') {
      fail(ErrorCode::INVALID_ARGUMENT, "a variable's name can't begin with a digit, as '", name, "' does");
    }
    require_no_nul("a variable's value", variable.getValue());
    bytes += name.size() + variable.getValue().size();
  }
  if (bytes > api::MAX_VARIABLES_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "the ", what, " may take ", format_bytes(api::MAX_VARIABLES_BYTES),
         " in all");
  }
}

void require_software(Recipe::Reader recipe) {
  for (const auto package : bounded("packages", recipe.getPackages())) {
    require_word("a package", view(package), "+-.:=~");
  }
  for (const auto runtime : bounded("runtimes", recipe.getRuntimes())) {
    if (!runtime.isNode() && !runtime.isBun()) {
      fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that runtime");
    }
    if (runtime.isBun() && runtime.getBun().size() > 0) {
      require_word("a version of Bun", view(runtime.getBun()), "+-.^~*");
    }
  }
}

void require_files(Recipe::Reader recipe) {
  require_path("the recipe's directory", recipe.getDirectory(), true);
  for (const auto checkout : bounded("repositories", recipe.getRepositories())) {
    require_valid_revision(view(checkout.getRevision()));
    require_path("a repository's path", checkout.getPath(), true);
    require_user(checkout.getUser());
  }
  for (const auto file : bounded("files", recipe.getFiles())) {
    require_path("a file's path", file.getPath());
    require_user(file.getUser());
    if (file.getPath().size() == 0 || file.getMode() > ALLPERMS) {
      fail(ErrorCode::INVALID_ARGUMENT, "the file '", printable(view(file.getPath())),
           "' needs a path, and a mode from 0 to 07777");
    }
  }
}

void require_services(Recipe::Reader recipe) {
  std::set<std::string_view> names = {"ramet-agent", view(api::DEV_SERVER_NAME.get())};
  if (recipe.getEntrypoint()) {
    names.insert(view(api::ENTRYPOINT_NAME.get()));
  }
  for (const auto service : bounded("services", recipe.getServices())) {
    require_word("a service's name", view(service.getName()), "-");
    require_runnable("a service's command", service.getCommand(), service);
    if (!names.insert(view(service.getName())).second) {
      fail(ErrorCode::INVALID_ARGUMENT, "another service has the name '", view(service.getName()), "'");
    }
  }
  if (!recipe.hasDevServer()) {
    return;
  }
  const auto server = recipe.getDevServer();
  require_runnable("the dev server's command", server.getCommand(), server);
  if (server.getInstall().size() > 0) {
    require_runnable("the dev server's install script", server.getInstall(), server);
  }
  if (server.getPort() == 0 || server.getPort() == agent::CALLER_PORT) {
    fail(ErrorCode::INVALID_ARGUMENT, "the dev server can't have port ", server.getPort());
  }
  if (const std::string_view path = view(server.getHealthPath());
      !path.starts_with('/') || printable(path) != path || path.find(' ') != std::string_view::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, "the dev server's health path must be like /health, and not '",
         printable(path), "'");
  }
  if (server.getHealthTimeoutMillis() > api::MAX_WAIT_MILLIS) {
    fail(ErrorCode::INVALID_ARGUMENT, "the dev server's health timeout may be up to 365 days");
  }
}

}  // namespace

void require_valid_service_name(std::string_view name) {
  require_word("a service's name", name, "-.@");
}

void require_valid_recipe(api::VmSpec::Reader spec) {
  const auto recipe = spec.getRecipe();
  for (const auto user : bounded("users", recipe.getUsers())) {
    require_word("a user's name", view(user.getName()), ".-");
    for (const auto group : bounded("groups for a user", user.getGroups())) {
      require_word("a group's name", view(group), ".-");
    }
  }
  if (recipe.getUser().size() > 0) {
    require_word("the default user", view(recipe.getUser()), ".-:");
  }
  require_variables("environment variables", recipe.getEnvironment());
  require_variables("secrets", spec.getSecrets());
  require_software(recipe);
  require_files(recipe);
  for (const auto script : bounded("setup scripts", recipe.getSetup())) {
    require_runnable("a setup script", script.getScript(), script);
  }
  require_services(recipe);
}

}  // namespace ramet
