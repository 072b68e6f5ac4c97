#include "ramet/cli/parser.h"

#include "ramet/cli/option_values.h"

namespace ramet::cli {
namespace {

constexpr const char* kEnvironmentHelp = R"(Environment:
  RAMET_HOME      The node's state directory (default: ~/.local/state/ramet)
  RAMET_ADDRESS   HOST:PORT of a node to reach over TLS instead
  RAMET_TOKEN     The token to log in with; a local node needs none
  RAMET_TENANT    The same as --tenant
  RAMET_CA_FILE   The authority that signed the node's certificate, if not one of the system's)";

// What is typed between "ramet" and a command's arguments, with a space after each word.
std::string words_of(const CLI::App* command) {
  return command->get_parent() == nullptr ? ""
                                          : concat(words_of(command->get_parent()), command->get_name(), " ");
}

}  // namespace

Parser::Parser() : app_("Debian VMs that fork while they run.", "ramet") {
  app_.set_version_flag("--version", "ramet " RAMET_VERSION);
  app_.footer(kEnvironmentHelp);
  app_.require_subcommand(0, 1);
  add_global_options(&app_);
}

void Parser::add_global_options(CLI::App* command) {
  command->add_flag("--json", json_, "Print JSON");
  add_parsed(command, "--tenant", tenant_, parse_word, "As an administrator, act as this tenant")
      ->type_name("NAME");
}

CLI::App* Parser::add_command(CLI::App* parent, const char* name, const char* summary) {
  CLI::App* command = parent->add_subcommand(name, summary);
  command->footer("");
  add_global_options(command);
  return command;
}

CLI::App* Parser::add_group(const char* name, const char* summary) {
  return add_command(&app_, name, summary);
}

CLI::App* Parser::add(CLI::App* parent, const char* name, const char* summary, std::function<int()> action) {
  CLI::App* command = add_command(parent, name, summary);
  actions_[command] = std::move(action);
  return command;
}

Target Parser::target() const {
  Target target = Target::from_environment();
  if (!tenant_.empty()) {
    target.tenant = tenant_;
  }
  return target;
}

const CLI::App* Parser::chosen() const {
  const CLI::App* command = &app_;
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
  }
  return command;
}

std::string Parser::explain(const CLI::ParseError& error) const {
  const CLI::App* command = chosen();
  const std::string words = words_of(command);
  const std::string problem =
      !actions_.contains(command) && !command->remaining().empty()
          ? concat("there is no command '", words, printable(command->remaining().front()), "'")
          : printable(error.what());
  return concat(problem, "; see `ramet ", words, "--help`");
}

int Parser::run() const {
  if (const auto action = actions_.find(chosen()); action != actions_.end()) {
    return action->second();
  }
  std::cerr << app_.help();
  return kUsageError;
}

}  // namespace ramet::cli
