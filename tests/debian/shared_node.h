#pragma once

#include "ramet/tests/testing.h"

namespace ramet::testing {

// A real Debian guest on Ramet's VMM: on hardware KVM if there is any, and else in the emulated host. The
// tests share one node, so that the guest boots once.
struct Debian {
  static constexpr const char* kConfig = "[defaults]\nmemory = '256M'\ndisk = '1G'\n";

  Debian();
  ~Debian();

  // Fails the test if the guest's kernel has logged an oops, a stall or an I/O error.
  void check_kernel_log(const std::string& vm) const;

  TestNode& node;
};

}  // namespace ramet::testing
