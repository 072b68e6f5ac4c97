// Loads each waiting chunk of guest RAM when a vCPU, a device or KVM first touches it. The kernel holds the
// toucher meanwhile, and tells the pager's thread through a userfaultfd.
#pragma once

#include "ramet/schema/error.h"
#include "ramet/vmm/gate.h"
#include "ramet/vmm/memory_loader.h"

namespace ramet::vmm {

// It serves one process: a fork needs one of its own before it touches the RAM.
class Pager {
 public:
  // It is called on the pager's thread if a chunk can't be loaded. Whoever has touched that still waits.
  using FailureHandler = std::function<void(const Failure&)>;

  // `device` is /dev/userfaultfd. It does nothing if no chunk waits.
  Pager(GuestMemory& memory, MemoryLoader& loader, const File& device, FailureHandler on_failure);
  Pager(const Pager&) = delete;
  ~Pager();

  // Around a fork(), whose child must not inherit half a chunk. Nothing may touch the RAM in between.
  void park();
  void unpark();

 private:
  void serve();
  void serve_fault();

  GuestMemory& memory_;
  MemoryLoader& loader_;
  FailureHandler on_failure_;
  File faults_;
  File ending_;
  Gate gate_;
  std::jthread thread_;
};

}  // namespace ramet::vmm
