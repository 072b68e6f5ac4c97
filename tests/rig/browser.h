// Runs the console's tests in a browser.
#pragma once

#include "ramet/node/host.h"
#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

constexpr const char* kConsoleCheck = RAMET_SOURCE_DIR "/tests/console/check";

// Runs a file of tests/console against this node's console, and returns its output. Throws if it fails.
inline std::string run_in_browser(const TestNode& node, const Words& file_and_arguments,
                                  std::chrono::milliseconds patience = std::chrono::minutes(1)) {
  Words argv = {"env",
                "RAMET_HOME=" + node.home().string(),
                "RAMET_PROGRAM=" + sibling_program("ramet").string(),
                concat("RAMET_PATIENCE_MILLIS=", patience.count()),
                kConsoleCheck,
                "run"};
  argv.insert(argv.end(), file_and_arguments.begin(), file_and_arguments.end());
  const Result result = Background(node.within(argv)).wait();
  if (result.code != 0) {
    fail(ErrorCode::INTERNAL, file_and_arguments.front(), " has failed:\n", result.out, result.err);
  }
  return result.out;
}

}  // namespace ramet::testing
