// Three nodes with real VMMs and the freestanding guest.
#pragma once

#include "ramet/tests/cluster/trio.h"
#include "ramet/tests/rig/freestanding_vm.h"

namespace ramet::testing {

struct Guests : Trio {
  explicit Guests(unsigned room = 100, const std::string& deadlines = impatient())
      : Trio(TestNode::with_freestanding_guest("") + room_for(room) + "[defaults]\nmemory = '128M'\n",
             deadlines),
        api(nodes[0]) {}

  FreestandingVm guest(const std::string& id) { return {api.client, id}; }

  FreestandingVm make_on(size_t index, char value) {
    FreestandingVm vm = guest(nodes.create_on(index));
    vm.ask({'m', 0, value});
    vm.ask({'d', 0, value});
    return vm;
  }

  nlohmann::json migrate(const std::string& vm, size_t index) {
    return nlohmann::json::parse(nodes[0].ramet({"migrate", vm, "--to", nodes.id(index), "--json"}));
  }

  void check_stores() {
    for (size_t index = 0; index < nodes.size(); ++index) {
      const Result checked = nodes[index].run({"fsck"});
      INFO(checked.out);
      CHECK(checked.code == 0);
    }
  }

  Api api;
};

}  // namespace ramet::testing
