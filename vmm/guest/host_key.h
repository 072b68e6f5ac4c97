// Makes a guest's SSH host key.
#pragma once

#include <string>

namespace ramet::guest {

// The contents of the two files that `ssh-keygen -t ed25519` would write. Starting that program, with its
// libraries, would take longer than all the rest of a new VM's start.
struct HostKey {
  std::string private_file;
  std::string public_file;

  static HostKey generate();
};

}  // namespace ramet::guest
