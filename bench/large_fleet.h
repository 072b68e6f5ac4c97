// Three nodes, with the tests' VMM, that can be filled with suspended VMs.
#pragma once

#include "ramet/tests/rig/test_cluster.h"

namespace ramet::testing {

class LargeFleet {
 public:
  static constexpr size_t kNodes = 3;
  static constexpr const char* kWhere = "the tests' VMM";

  LargeFleet();
  ~LargeFleet();

  // Counts only those that it makes itself.
  void grow_to(size_t count);

  TestCluster nodes;
  Words vms;
};

}  // namespace ramet::testing
