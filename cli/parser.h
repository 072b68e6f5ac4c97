// The tree of commands, with what each does, and the options that all of them take. It hides CLI11, which is
// slow to compile.
#pragma once

#include <map>

#include "ramet/api/client/client.h"
#include "ramet/cli/option_values.h"
#include "ramet/cli/output.h"
#include "ramet/node/config/units.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace ramet::cli {

constexpr int kUsageError = 2;

class Parser;

// Describes one command. A name without dashes is that of an argument. Values must outlive the parser's run.
class Command {
 public:
  Command(Parser& parser, CLI::App* app) : parser_(parser), app_(app) {}

  Command add(const char* name, const char* summary);

  Command& flag(const char* name, bool& value, const char* help);
  Command& text(const char* name, const char* type, std::string& value, const char* help);
  Command& argument(const char* name, std::string& value, const char* help) {
    return text(name, "TEXT", value, help).required();
  }
  Command& optional_arguments(const char* name, std::vector<std::string>& values, const char* help);
  Command& arguments(const char* name, std::vector<std::string>& values, const char* help) {
    return optional_arguments(name, values, help).required();
  }
  Command& vm(std::string& id) { return argument("VM", id, "The VM's id or name"); }

  // What `take` throws is a usage error. The second is for an option that may be repeated.
  Command& option(const std::string& name, const char* type,
                  const std::function<void(const std::string&)>& take, const char* help);
  Command& repeated(const char* name, const char* type, const std::function<void(const std::string&)>& take,
                    const char* help);

  template <typename Value, typename Parse>
  Command& option(const char* name, const char* type, Value& value, Parse parse, const char* help) {
    return option(name, type, [&value, parse](const std::string& text) { value = parse(text); }, help);
  }

  template <typename Value, typename Parse>
  Command& repeated(const char* name, const char* type, std::vector<Value>& values, Parse parse,
                    const char* help) {
    return repeated(
        name, type, [&values, parse](const std::string& text) { values.push_back(parse(text)); }, help);
  }

  Command& labels(std::vector<std::string>& assignments, const char* help) {
    return repeated("--label", "KEY=VALUE", assignments, std::identity(), help);
  }

  // These four concern the last option. Without one, the command itself is hidden.
  Command& required();
  Command& excludes(const char* other);
  Command& needs(const char* other);
  Command& hidden();

  // It follows the command's examples, which are in help.cpp.
  Command& footer(const char* text);
  Command& json_means(const char* help);

  // Unless the action returns an exit code, it succeeds or throws.
  template <typename Action>
  void runs(Action action) {
    set_action([action] {
      if constexpr (std::is_void_v<decltype(action())>) {
        action();
        return EXIT_SUCCESS;
      } else {
        return action();
      }
    });
  }

  // The same for an action that takes a client of the node, and the format.
  template <typename Action>
  void calls(Action action);

  // For a command that takes a VM and nothing else.
  void calls_vm(void (*action)(Client&, const std::string&, Format));

 private:
  void set_action(std::function<int()> action);

  Parser& parser_;
  CLI::App* app_;
  CLI::Option* last_ = nullptr;
};

class Parser {
 public:
  // `tail` is what follows "--", which is for the guest or for ssh.
  explicit Parser(std::vector<std::string> tail);
  Parser(const Parser&) = delete;
  ~Parser();

  Command add(const char* name, const char* summary) { return Command(*this, app_.get()).add(name, summary); }

  // A new value for a command's options to fill.
  template <typename Value>
  Value& hold() {
    const auto value = std::make_shared<Value>();
    held_.push_back(value);
    return *value;
  }

  [[nodiscard]] const std::vector<std::string>& tail() const { return tail_; }
  [[nodiscard]] Target target() const;
  [[nodiscard]] Format format() const { return json_ ? Format::kJson : Format::kText; }
  [[nodiscard]] const CLI::App& root() const { return *app_; }

  // Runs the command that is given, and returns the exit code.
  int run(int argc, char** argv);

 private:
  friend class Command;

  void add_global_options(Command command);
  [[nodiscard]] const CLI::App* chosen() const;

  std::unique_ptr<CLI::App> app_;
  std::vector<std::string> tail_;
  std::vector<std::shared_ptr<void>> held_;
  std::map<const CLI::App*, std::function<int()>> actions_;
  bool json_ = false;
  std::string tenant_;
};

template <typename Action>
void Command::calls(Action action) {
  runs([action, &parser = parser_] {
    auto io = kj::setupAsyncIo();
    Client client(io, parser.target());
    return action(client, parser.format());
  });
}

}  // namespace ramet::cli
