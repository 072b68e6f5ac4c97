// A host whose available memory is what the test says.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

struct ShortHost {
  explicit ShortHost(const std::string& config) : node(config) {
    node.use_shim();
    set_available(8 * kGiB);
    node.up();
  }

  void set_available(uint64_t bytes) const {
    replace_file(node.shim() / "meminfo",
                 concat("MemTotal: ", 16 * kMiB, " kB\nMemAvailable: ", bytes / kKiB, " kB\n"));
  }

  [[nodiscard]] Words in_state(const char* state) const { return node.list({"--state", state}); }

  TestNode node;
};

}  // namespace ramet::testing
