#pragma once

#include "ramet/cli/parser.h"

// The man page and the shells' completions, both made from the parser.
namespace ramet::cli {

void print_man_page(const CLI::App& root);

// What may stand in the place of the last word, one a line. Ids come from the node, if there is one.
void print_completions(Parser& parser, const std::vector<std::string>& words);

}  // namespace ramet::cli
