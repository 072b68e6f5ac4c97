// The man page and the shells' completions, which are made from the parser.

#include <CLI/CLI.hpp>

#include "ramet/cli/commands/commands.h"

namespace ramet::cli {
namespace {

constexpr auto kNodeDeadline = 2 * kj::SECONDS;

std::vector<const CLI::App*> commands_of(const CLI::App& parent) {
  return parent.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

std::vector<const CLI::Option*> options_of(const CLI::App& command) {
  return command.get_options([](const CLI::Option* option) { return !option->get_group().empty(); });
}

std::string for_roff(const std::string& text) {
  std::string escaped = "\\&";
  for (const char letter : text) {
    const std::map<char, const char*> special = {
        {'\\', "\\e"}, {'-', "\\-"}, {'\'', "\\(aq"}, {'`', "\\(ga"}, {'\n', "\n\\&"}};
    escaped += special.contains(letter) ? special.at(letter) : std::string(1, letter);
  }
  return escaped;
}

void print_options(const CLI::App& command) {
  for (const CLI::Option* option : options_of(command)) {
    const std::string name = option->get_name(true, true);
    if (command.get_parent() == nullptr ||
        command.get_parent()->get_option_no_throw(option->get_name()) == nullptr) {
      const bool takes_value = option->nonpositional() && option->get_items_expected_max() > 0;
      std::cout << ".TP\n\\fB" << for_roff(name) << "\\fR"
                << (takes_value ? " " + for_roff(option->get_type_name()) : "") << "\n"
                << for_roff(option->get_description()) << "\n";
    }
  }
  if (!command.get_footer().empty()) {
    std::cout << ".PP\n.nf\n" << for_roff(command.get_footer()) << "\n.fi\n";
  }
}

void print_commands(const CLI::App& parent, const std::string& prefix) {
  for (const CLI::App* command : commands_of(parent)) {
    const std::string name = concat(prefix, " ", command->get_name());
    std::cout << ".SS " << for_roff(name) << "\n" << for_roff(command->get_description()) << ".\n";
    print_options(*command);
    print_commands(*command, name);
  }
}

std::vector<std::string> ids_from_node(const Parser& parser, const std::string& kind) try {
  auto io = kj::setupAsyncIo();
  Client client(io, parser.target());
  std::vector<std::string> ids;
  const auto collect = [&](auto request, auto items_in) {
    const auto results =
        io.provider->getTimer().timeoutAfter(kNodeDeadline, request.send().dropPipeline()).wait(io.waitScope);
    for (const auto item : items_in(results)) {
      ids.emplace_back(item.getId());
    }
  };
  const auto page = [](auto request) {
    request.setLimit(api::MAX_PAGE_SIZE);
    return request;
  };
  if (kind == "VM" || kind == "ID") {
    collect(page(client.tenant().listVmsRequest()), [](const auto& results) { return results.getVms(); });
  }
  if (kind == "SNAPSHOT" || kind == "ID" || kind == "ID|NAME") {
    collect(page(client.tenant().listSnapshotsRequest()),
            [](const auto& results) { return results.getSnapshots(); });
  }
  if (kind == "NODE") {
    collect(client.admin().listNodesRequest(), [](const auto& results) { return results.getNodes(); });
  }
  return ids;
} catch (const kj::Exception&) {
  return {};  // A shell can't show why.
}

std::vector<std::string> values_of(const Parser& parser, const std::string& kind) {
  if (kind == "KIND") {
    return choice_names<api::Persistence>();
  }
  if (kind == "ACCESS") {
    return choice_names<api::Access>();
  }
  return kind == "STATE,..." ? choice_names<api::VmState>() : ids_from_node(parser, kind);
}

// Where a line has got to.
struct Place {
  const CLI::App* command;
  size_t arguments = 0;
  const CLI::Option* awaits_value = nullptr;

  void pass(const std::string& word) {
    if (std::exchange(awaits_value, nullptr) != nullptr) {
      return;
    }
    const auto named = command->get_subcommands([&](const CLI::App* each) { return each->check_name(word); });
    if (word.starts_with("-")) {
      const CLI::Option* option = command->get_option_no_throw(word);
      awaits_value = option != nullptr && option->get_items_expected_max() > 0 ? option : nullptr;
    } else if (named.empty()) {
      ++arguments;
    } else {
      command = named.front();
    }
  }
};

std::vector<std::string> candidates(const Parser& parser, const Place& place, const std::string& word) {
  if (place.awaits_value != nullptr) {
    return values_of(parser, place.awaits_value->get_type_name());
  }
  std::vector<std::string> names;
  std::vector<const CLI::Option*> arguments;
  for (const CLI::Option* option : options_of(*place.command)) {
    if (option->get_positional()) {
      arguments.push_back(option);
    } else if (word.starts_with("-")) {
      names.push_back(option->get_name());
    }
  }
  for (const CLI::App* command : commands_of(*place.command)) {
    names.push_back(command->get_name());
  }
  if (!names.empty() || arguments.empty() ||
      (place.arguments >= arguments.size() && arguments.back()->get_items_expected_max() == 1)) {
    return names;
  }
  return ids_from_node(parser, arguments[std::min(place.arguments, arguments.size() - 1)]->get_name());
}

void print_man_page(const CLI::App& root) {
  std::cout << ".TH RAMET 1\n.SH NAME\nramet \\- " << for_roff(root.get_description())
            << "\n.SH SYNOPSIS\n.B ramet\n.I COMMAND\n.RI [ OPTIONS ]\n.SH OPTIONS\nAll but \\-\\-version "
               "may follow any command.\n";
  print_options(root);
  std::cout << ".SH COMMANDS\n";
  print_commands(root, "ramet");
  std::cout << ".SH SEE ALSO\nThe manual in /usr/share/doc/ramet, and /usr/share/ramet/ramet.toml for every "
               "setting.\n";
}

void print_completions(const Parser& parser, const std::vector<std::string>& words) {
  Place place{&parser.root()};
  for (size_t index = 0; index + 1 < words.size(); ++index) {
    if (words[index] == "--") {
      return;
    }
    place.pass(words[index]);
  }
  const std::string word = words.empty() ? "" : words.back();
  for (const std::string& candidate : candidates(parser, place, word)) {
    if (candidate.starts_with(word)) {
      std::cout << candidate << "\n";
    }
  }
}

}  // namespace

void add_manual(Parser& parser) {
  parser.add("man-page", "").hidden().runs([&] { print_man_page(parser.root()); });
  parser.add("complete", "").hidden().runs([&] { print_completions(parser, parser.tail()); });
}

}  // namespace ramet::cli
