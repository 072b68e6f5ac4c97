// Runs the programs of tests/e2b, which use E2B's own SDKs.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

// With the variables that `ramet e2b env` prints. Throws if the program fails.
inline void run_with_e2b_sdk(const TestNode& node, const Words& arguments) {
  Words argv = {"env"};
  for (const std::string& line : lines_of(node.ramet({"e2b", "env"}))) {
    argv.push_back(line.substr(line.find(' ') + 1));
  }
  argv.emplace_back(RAMET_SOURCE_DIR "/tests/e2b/check");
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  output_of(argv);
}

}  // namespace ramet::testing
