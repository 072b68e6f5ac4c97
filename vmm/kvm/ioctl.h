// Makes KVM's ioctls, with their errors named.
#pragma once

// In C++, Debian 12's version of this macro adds a member to the structure, which changes its ioctl's number.
#include <linux/stddef.h>
#undef __DECLARE_FLEX_ARRAY
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define __DECLARE_FLEX_ARRAY(type, name) type name[0]

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include <array>

#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet::vmm {

static_assert(sizeof(kvm_cpuid2) == 8 && sizeof(kvm_msrs) == 8 && sizeof(kvm_msr_list) == 4 &&
              sizeof(kvm_xsave) == 4096);

// `action` completes "cannot ...".
template <typename Argument>
int kvm_call(const File& target, unsigned long request, Argument argument, const char* action) {
  int result = 0;
  do {
    result = ::ioctl(target.get(), request, argument);
  } while (result < 0 && errno == EINTR);
  return check(result, action);
}

inline int kvm_extension(const File& target, long extension) {
  return kvm_call(target, KVM_CHECK_EXTENSION, extension, "query KVM");
}

// The shape of kvm_cpuid2 and kvm_msrs, with as much room as KVM accepts in one call.
template <typename Entry>
struct KvmList {
  static constexpr uint32_t kCapacity = 255;

  uint32_t count = 0;
  uint32_t padding = 0;
  std::array<Entry, kCapacity> entries{};

  std::span<Entry> used() { return std::span(entries).first(count); }
  [[nodiscard]] std::span<const Entry> used() const { return std::span(entries).first(count); }

  void add(const Entry& entry) {
    if (count == kCapacity) {
      fail(ErrorCode::INCOMPATIBLE, "the CPU's description has more than ", kCapacity, " entries");
    }
    entries[count++] = entry;
  }
};

using CpuidList = KvmList<kvm_cpuid_entry2>;
using MsrList = KvmList<kvm_msr_entry>;

// A KVM structure out of saved state.
template <typename Structure>
Structure saved_structure(capnp::Data::Reader data) {
  Structure structure;
  if (data.size() != sizeof structure) {
    fail(ErrorCode::CORRUPT, "the saved machine has ", data.size(), " bytes where KVM takes ",
         sizeof structure);
  }
  std::memcpy(&structure, data.begin(), sizeof structure);
  return structure;
}

}  // namespace ramet::vmm
