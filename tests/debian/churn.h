// Runs churn.py in a guest, which writes and checks its RAM and its files.
#pragma once

#include "ramet/tests/testing.h"

namespace ramet::testing {

inline void start_churn(const TestNode& node, const std::string& vm) {
  const Result started =
      node.run({"exec", vm, "--", "sh", "-c",
                "cat > /run/churn.py; mkfifo /run/churn.in /run/churn.out; python3 -S /run/churn.py &"},
               read_file(RAMET_SOURCE_DIR "/tests/debian/churn.py"));
  REQUIRE(started.code == 0);
}

// Returns how many steps it has made.
inline int verify_churn(const TestNode& node, const std::string& vm, const char* word) {
  int faults = -1;
  int steps = 0;
  std::istringstream(node.ramet({"exec", "--timeout", "4m", vm, "--", "sh", "-c",
                                 "echo $0 > /run/churn.in; cat /run/churn.out", word})) >>
      faults >> steps;
  CHECK(faults == 0);
  return steps;
}

}  // namespace ramet::testing
