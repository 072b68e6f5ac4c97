// A node on tests/doubles/test_vmm.cpp, with one VM.
#pragma once

#include "ramet/tests/testing.h"

namespace ramet::testing {

struct StandIn {
  explicit StandIn(const std::string& config = "") : node(TestNode::with_test_vmm() + config) {
    node.up();
    vm = node.create();
  }

  void tell_vmm(const std::string& id, std::string_view word) const {
    Api api(node);
    auto request = api.client.vm(id).writeConsoleRequest();
    request.setData(data_of(bytes_of(word)));
    // A VMM that powers off doesn't answer.
    const Failure failure = failure_of([&] { api.client.call(request); });
    CHECK((failure.message.empty() || word == "off"));
  }

  void set_fault(const char* name, const char* content = "") const {
    std::ofstream(node.home() / name) << content;
  }
  void clear_fault(const char* name) const { fs::remove(node.home() / name); }
  [[nodiscard]] pid_t vmm_of(const std::string& id) const { return node.inspect(id).at("vmm_pid"); }

  TestNode node;
  std::string vm;
};

}  // namespace ramet::testing
