// Gives tests network namespaces of their own.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

// What a process that isn't root, and the programs that it starts, may do afterwards.
enum class Privilege { kNetwork, kNamespaces };

// Moves this process into a new network namespace, which has nothing up.
void enter_network_namespace(Privilege privilege);

// The same, with its loopback device up.
void enter_loopback_namespace();

// Moves this process, for good, into a network namespace that has nothing but a loopback device. There,
// tests/rig/outside.py plays the internet, a private network, a cloud's metadata service and the host's
// resolver, so no guest can reach a real one.
class PrivateNetwork {
 public:
  // The image is built first, since that needs the real network.
  explicit PrivateNetwork(const std::string& image = "debian-13");

  static void enter_once() { static const PrivateNetwork network; }

  // What its web server serves.
  static fs::path web_root();

 private:
  TemporaryDirectory directory_;
  std::optional<Background> servers_;
};

}  // namespace ramet::testing
