// What the cells of a freestanding guest may hold.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "ramet/schema/api.capnp.h"

namespace ramet::testing {

struct Content {
  static constexpr size_t kCells = 4;
  using Values = std::set<uint8_t>;

  std::array<Values, kCells> ram = {{{0}, {0}, {0}, {0}}};
  std::array<Values, kCells> disk = ram;
  std::array<Values, kCells> disk_after_crash = ram;

  void flush() { disk_after_crash = disk; }

  void lose_power() {
    ram = Content().ram;
    disk = disk_after_crash;
  }

  // Takes what the guest's `s` says. Returns whether it may, and narrows the content down to it.
  bool observe(uint64_t cells) {
    bool allowed = true;
    for (auto* part : {&ram, &disk}) {
      for (Values& values : *part) {
        allowed &= values.contains(cells & UINT8_MAX);
        values = {static_cast<uint8_t>(cells)};
        cells >>= 8;
      }
    }
    return allowed;
  }
};

struct ModelVm {
  api::VmState state;
  Content content;
};

struct Model {
  std::map<std::string, ModelVm> vms;
  std::map<std::string, Content> snapshots;
};

}  // namespace ramet::testing
