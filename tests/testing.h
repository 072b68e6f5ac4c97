// What all the tests include.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <random>
#include <set>

#include "ramet/tests/rig/test_node.h"
#include "ramet/tests/skips.h"

namespace ramet::testing {

// What an action fails with. One that succeeds gives an empty message.
template <typename Action>
Failure failure_of(const Action& action) {
  try {
    action();
  } catch (...) {
    return current_failure();
  }
  return {};
}

// For CHECK: shows both texts when it fails.
struct Containing {
  std::string part;

  friend bool operator==(const std::string& text, const Containing& wanted) {
    return text.find(wanted.part) != std::string::npos;
  }
  friend std::ostream& operator<<(std::ostream& stream, const Containing& wanted) {
    return stream << "text that contains \"" << wanted.part << '"';
  }
};

inline Containing containing(std::string part) {
  return {std::move(part)};
}

// Returns the condition. If it is false, CTest lists the test as skipped, unless something has failed.
inline bool holds_or_skips(bool condition, const std::string& reason) {
  if (!condition) {
    WARN("SKIPPED: " << reason);
    has_skipped() = true;
  }
  return condition;
}

// For a test that reaches into the node's host, which it can't in the emulated one.
inline bool has_kvm_or_skips() {
  return holds_or_skips(::access("/dev/kvm", R_OK | W_OK) == 0, "this needs /dev/kvm");
}

inline bool has_userfaultfd_or_skips() {
  return holds_or_skips(::access("/dev/userfaultfd", R_OK | W_OK) == 0,
                        "this user can't open /dev/userfaultfd");
}

inline std::string random_text(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string text(size + sizeof(uint64_t), 0);
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&text[offset], &word, sizeof word);
  }
  text.resize(size);
  return text;
}

}  // namespace ramet::testing
