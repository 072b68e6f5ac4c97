// A VM that has a grant for a repository.
#pragma once

#include "ramet/tests/actors/stand_in.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {

// The stand-in's loopback is the host's, so this host's git can play a guest's.
struct Granted : StandIn {
  using StandIn::StandIn;

  [[nodiscard]] std::string origin_in(const std::string& id) const {
    tell_vmm(id, "port");
    return "http://127.0.0.1:" + read_file(node.home() / "caller-port");
  }

  // "read", "write" or "nothing": what git in this VM may do with the repository at this path.
  [[nodiscard]] std::string access_from(const std::string& id, const std::string& path) const {
    const WorkingCopy own;
    const std::string url = origin_in(id) + path;
    if (own.run({"pull", "--quiet", url, "main"}).code != 0) {
      return "nothing";
    }
    own.commit("pushed", id);
    return own.run({"push", "--quiet", url, "+HEAD:refs/heads/" + id}).code == 0 ? "write" : "read";
  }

  WorkingCopy copy;
};

}  // namespace ramet::testing
