// The table of contents of `ramet --help`, each command's examples, and the guess at a mistyped word.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace ramet::cli {

struct CommandGroup {
  const char* title;
  std::vector<std::string_view> commands;
};

std::span<const CommandGroup> command_groups();

// The lines under "Example:" for a command such as "repo url", or nothing.
std::string examples_of(std::string_view command);

// The one of `known` that `typed` may stand for, or nothing.
std::string closest_word(std::string_view typed, const std::vector<std::string>& known);

}  // namespace ramet::cli
