#include "ramet/cli/parser.h"

#include <CLI/CLI.hpp>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/help.h"
#include "ramet/cli/option_values.h"

namespace ramet::cli {
namespace {

constexpr const char* kEnvironmentHelp = R"(`ramet COMMAND --help` has a command's options, and an example.

Environment:
  RAMET_HOME      The node's state directory (default: ~/.local/state/ramet)
  RAMET_ADDRESS   HOST:PORT of a node to reach over TLS instead
  RAMET_TOKEN     The token to log in with; a local node needs none
  RAMET_TENANT    The same as --tenant
  RAMET_CA_FILE   The authority that signed the node's certificate, if not one of the system's)";

void take_value(const std::string& name, const std::function<void(const std::string&)>& take,
                const std::string& text) {
  try {
    take(text);
  } catch (...) {
    throw CLI::ValidationError(name, current_failure().message);
  }
}

// What is typed between "ramet" and a command's arguments, with a space after each word.
std::string words_of(const CLI::App* command) {
  return command->get_parent() == nullptr ? ""
                                          : concat(words_of(command->get_parent()), command->get_name(), " ");
}

// Lists the top commands by `command_groups`.
class GroupingFormatter final : public CLI::Formatter {
  std::string make_subcommands(const CLI::App* app, CLI::AppFormatMode mode) const override {
    if (app->get_parent() != nullptr) {
      return Formatter::make_subcommands(app, mode);
    }
    std::string text;
    for (const CommandGroup& group : command_groups()) {
      text += concat("\n", group.title, ":\n");
      for (const std::string_view name : group.commands) {
        text += concat("  ", std::left, std::setw(kNameWidth), name,
                       app->get_subcommand(std::string(name))->get_description(), "\n");
      }
    }
    return text;
  }

  // Later versions of CLI11 would reflow the examples.
  std::string make_help(const CLI::App* app, std::string name, CLI::AppFormatMode mode) const override {
    return concat(make_description(app), make_usage(app, name), make_positionals(app), make_groups(app, mode),
                  make_subcommands(app, mode), "\n", app->get_footer(), "\n");
  }

  static constexpr int kNameWidth = 12;
};

// The commands and the options that may follow this command.
std::vector<std::string> words_after(const CLI::App& command) {
  std::vector<std::string> words;
  for (const CLI::App* each :
       command.get_subcommands([](const auto* app) { return !app->get_group().empty(); })) {
    words.push_back(each->get_name());
  }
  for (const CLI::Option* option : command.get_options()) {
    if (option->nonpositional() && !option->get_group().empty()) {
      words.push_back(option->get_name());
    }
  }
  return words;
}

// The words that this command did not understand.
std::vector<std::string> strays_of(const CLI::App& command) {
  std::vector<std::string> strays = command.remaining();
  std::erase(strays, "--");
  return strays;
}

// What the user may have meant by the first word that was not understood, or else where the help is.
std::string advice_on(const CLI::App& command) {
  const std::vector<std::string> strays = strays_of(command);
  const std::string meant =
      strays.empty() ? ""
                     : closest_word(strays.front().substr(0, strays.front().find('=')), words_after(command));
  if (meant.empty()) {
    return concat("see `ramet ", words_of(&command), "--help`");
  }
  return concat("did you mean `", meant.starts_with("-") ? "" : "ramet " + words_of(&command), meant, "`?");
}

// The command, of those on the way to `chosen`, that was the first to meet a word which it doesn't know.
const CLI::App* first_puzzled(const CLI::App* chosen) {
  const CLI::App* first = nullptr;
  for (const CLI::App* command = chosen; command != nullptr; command = command->get_parent()) {
    first = strays_of(*command).empty() ? first : command;
  }
  return first;
}

}  // namespace

Command Command::add(const char* name, const char* summary) {
  Command command(parser_, app_->add_subcommand(name, summary));
  parser_.add_global_options(command.footer(""));
  return command;
}

Command& Command::flag(const char* name, bool& value, const char* help) {
  last_ = app_->add_flag(name, value, help);
  return *this;
}

Command& Command::text(const char* name, const char* type, std::string& value, const char* help) {
  last_ = app_->add_option(name, value, help)->type_name(type);
  return *this;
}

Command& Command::optional_arguments(const char* name, std::vector<std::string>& values, const char* help) {
  last_ = app_->add_option(name, values, help);
  return *this;
}

Command& Command::option(const std::string& name, const char* type,
                         const std::function<void(const std::string&)>& take, const char* help) {
  last_ = app_->add_option_function<std::string>(
                  name, [=](const std::string& text) { take_value(name, take, text); }, help)
              ->type_name(type);
  return *this;
}

Command& Command::repeated(const char* name, const char* type,
                           const std::function<void(const std::string&)>& take, const char* help) {
  const auto take_all = [=](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      take_value(name, take, text);
    }
  };
  last_ = app_->add_option_function<std::vector<std::string>>(name, take_all, help)
              ->type_name(type)
              ->allow_extra_args(false);
  return *this;
}

Command& Command::required() {
  last_->required();
  return *this;
}

Command& Command::excludes(const char* other) {
  last_->excludes(app_->get_option(other));
  return *this;
}

Command& Command::needs(const char* other) {
  last_->needs(app_->get_option(other));
  return *this;
}

Command& Command::hidden() {
  if (last_ == nullptr) {
    app_->group("");
  } else {
    last_->group("");
  }
  return *this;
}

Command& Command::footer(const char* text) {
  const std::string words = words_of(app_);
  const std::string examples = examples_of(words.substr(0, words.size() - 1));
  app_->footer(concat(examples, examples.empty() || *text == '\0' ? "" : "\n\n", text));
  return *this;
}

Command& Command::json_means(const char* help) {
  app_->get_option("--json")->description(help);
  return *this;
}

void Command::calls_vm(void (*action)(Client&, const std::string&, Format)) {
  auto& id = parser_.hold<std::string>();
  vm(id).calls([action, &id](Client& client, Format format) { action(client, id, format); });
}

void Command::set_action(std::function<int()> action) {
  parser_.actions_[app_] = std::move(action);
}

Parser::Parser(std::vector<std::string> tail)
    : app_(std::make_unique<CLI::App>("Debian VMs that fork while they run.", "ramet")),
      tail_(std::move(tail)) {
  app_->set_version_flag("--version", "ramet " RAMET_VERSION);
  app_->footer(kEnvironmentHelp);
  app_->formatter(std::make_shared<GroupingFormatter>());
  app_->require_subcommand(0, 1);
  add_global_options(Command(*this, app_.get()));
}

Parser::~Parser() = default;

void Parser::add_global_options(Command command) {
  command.flag("--json", json_, "Print JSON")
      .option("--tenant", "NAME", tenant_, parse_word, "As an administrator, act as this tenant");
}

Target Parser::target() const {
  Target target = Target::from_environment();
  target.tenant = tenant_.empty() ? target.tenant : tenant_;
  return target;
}

const CLI::App* Parser::chosen() const {
  const CLI::App* command = app_.get();
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
  }
  return command;
}

int Parser::run(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app_->exit(help);
  } catch (const CLI::ParseError& error) {
    // A stray word explains whatever else went wrong after it.
    const CLI::App* puzzled = first_puzzled(chosen());
    const CLI::App* command = puzzled == nullptr ? chosen() : puzzled;
    const std::string words = words_of(command);
    std::string problem = printable(error.what());
    if (puzzled != nullptr) {
      const std::string stray = printable(strays_of(*puzzled).front());
      problem = actions_.contains(puzzled) || stray.starts_with("-")
                    ? concat("'", stray, "' is not expected")
                    : concat("there is no command '", words, stray, "'");
    }
    say(words == "exec " && tail_.empty() ? kExecUsage : concat(problem, "; ", advice_on(*command)));
    return kUsageError;
  }
  if (const auto action = actions_.find(chosen()); action != actions_.end()) {
    return action->second();
  }
  std::cerr << app_->help();
  return kUsageError;
}

}  // namespace ramet::cli
