#pragma once

#include "ramet/tests/testing.h"

namespace ramet::testing {

// A real Debian guest on Ramet's VMM: on hardware KVM if there is any, and else in the emulated host. The
// tests share one node, so that the guest boots once.
struct Debian {
  Debian();
  ~Debian();

  // Fails the test if the guest's kernel has logged an oops, a stall or an I/O error.
  void check_kernel_log(const std::string& vm) const;

  const TestNode& node;
};

}  // namespace ramet::testing
