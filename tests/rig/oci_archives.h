// Makes the OCI archives of tests/debian/make_images.py.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

class OciArchives {
 public:
  // Fetches their parts from Debian, so this comes before any private network.
  OciArchives();

  [[nodiscard]] std::string make(const std::string& name) const;
  [[nodiscard]] fs::path registry_program() const { return parts_ / "docker-registry"; }

 private:
  fs::path parts_;
  TemporaryDirectory folder_;
};

}  // namespace ramet::testing
