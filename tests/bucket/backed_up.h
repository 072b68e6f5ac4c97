// A node with the freestanding guest and a bucket.
#pragma once

#include "ramet/node/home.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/rig/test_bucket.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {

inline std::string with_small_guests() {
  return TestNode::with_freestanding_guest() + "[defaults]\nmemory = '128M'\n";
}

// Puts a value into the guest's RAM and onto its disk.
inline void write_cells(const TestNode& node, const std::string& vm, char value) {
  Api api(node);
  api.client.call(api.client.vm(vm).resumeRequest());
  FreestandingVm guest(api.client, vm);
  guest.ask({'m', 0, value});
  guest.ask({'d', 0, value});
}

// The guest's answer, once it has woken.
inline std::string ask_woken(const TestNode& node, const std::string& vm, char command) {
  node.ramet({"resume", vm});
  return FreestandingVm::ask(node, vm, command);
}

inline std::string cells(uint64_t value) {
  return concat("cells ", value << 32 | value);
}

struct BackedUp {
  // `more` begins within the section [bucket].
  explicit BackedUp(const std::string& more = "") : node(config() + more) { node.up(); }

  [[nodiscard]] std::string config() const { return with_small_guests() + bucket.config(); }

  [[nodiscard]] std::string make_vm(char value, const Words& options = {}) const {
    std::string vm = node.create(options);
    write_cells(node, vm, value);
    return vm;
  }

  // Loses the node, and has a new home take its place.
  const TestNode& recover() {
    lose(node);
    heir.emplace(config()).ramet({"recover"});
    return *heir;
  }

  TestBucket bucket;
  TestNode node;
  std::optional<TestNode> heir;
};

}  // namespace ramet::testing
