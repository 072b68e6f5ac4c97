#pragma once

#include <CLI/CLI.hpp>

#include "ramet/api/client/client.h"
#include "ramet/cli/output.h"
#include "ramet/schema/error.h"

namespace ramet::cli {

constexpr int kUsageError = 2;

// The tree of commands, with what each does, and the options that all of them take.
class Parser {
 public:
  Parser();
  Parser(const Parser&) = delete;

  CLI::App* root() { return &app_; }

  // A command that only holds others.
  CLI::App* add_group(const char* name, const char* summary);

  // The action returns the exit code.
  CLI::App* add(CLI::App* parent, const char* name, const char* summary, std::function<int()> action);

  // For a command that talks to a node. Unless the call returns an exit code, it succeeds or throws.
  template <typename Call>
  CLI::App* add_call(CLI::App* parent, const char* name, const char* summary, Call call) {
    return add(parent, name, summary, [this, call] { return with_client(call); });
  }

  template <typename Call>
  int with_client(const Call& call) const {
    auto io = kj::setupAsyncIo();
    Client client(io, target());
    if constexpr (std::is_void_v<decltype(call(client))>) {
      call(client);
      return EXIT_SUCCESS;
    } else {
      return call(client);
    }
  }

  [[nodiscard]] Target target() const;
  [[nodiscard]] Format format() const { return json_ ? Format::kJson : Format::kText; }

  // Throws CLI11's errors, and its request for help.
  void parse(int argc, char** argv) { app_.parse(argc, argv); }

  // One line that says what is wrong, and where help is.
  [[nodiscard]] std::string explain(const CLI::ParseError& error) const;

  // Runs the command that was parsed.
  [[nodiscard]] int run() const;

 private:
  CLI::App* add_command(CLI::App* parent, const char* name, const char* summary);
  void add_global_options(CLI::App* command);
  [[nodiscard]] const CLI::App* chosen() const;

  CLI::App app_;
  std::map<const CLI::App*, std::function<int()>> actions_;
  bool json_ = false;
  std::string tenant_;
};

template <typename Parse>
auto parse_option(const char* name, const Parse& parse, const std::string& text) {
  try {
    return parse(text);
  } catch (...) {
    throw CLI::ValidationError(name, current_failure().message);
  }
}

template <typename Value, typename Parse>
CLI::Option* add_parsed(CLI::App* command, const char* name, Value& value, Parse parse, const char* help) {
  const auto store = [name, &value, parse](const std::string& text) {
    value = parse_option(name, parse, text);
  };
  return command->add_option_function<std::string>(name, store, help);
}

// For an option that may be given many times, with one value each.
template <typename Value, typename Parse>
CLI::Option* add_repeated(CLI::App* command, const char* name, std::vector<Value>& values, Parse parse,
                          const char* help) {
  const auto store = [name, &values, parse](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      values.push_back(parse_option(name, parse, text));
    }
  };
  return command->add_option_function<std::vector<std::string>>(name, store, help)->allow_extra_args(false);
}

}  // namespace ramet::cli
