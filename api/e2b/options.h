// The section [e2b] of a node's configuration.
#pragma once

#include <string>

namespace ramet::e2b {

struct Options {
  std::string image;  // That of the built-in templates. Empty for the node's default.
  bool allows_public_ports = false;
};

}  // namespace ramet::e2b
