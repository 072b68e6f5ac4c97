// A real Debian guest on Ramet's VMM: on hardware KVM if there is any, and else in the emulated host. The
// tests share one node, so that the guest boots once. They run in a PrivateNetwork.
#pragma once

#include "ramet/tests/rig/private_network.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {

struct Debian {
  static constexpr const char* kConfig =
      "[defaults]\nmemory = '256M'\ndisk = '1G'\n[network]\nallow = ['10.0.1.0/24']\nmax_connections = 64\n";

  Debian();
  ~Debian();

  // Fails the test if the guest's kernel has logged an oops, a stall or an I/O error.
  static void check_kernel_log(const TestNode& node, const std::string& vm);
  void check_kernel_log(const std::string& vm) const { check_kernel_log(node, vm); }

  // Starts tests/rig/web_server.py on this port of the guest's loopback.
  void start_web_server(const std::string& vm, int port) const;

  TestNode& node;
};

}  // namespace ramet::testing
