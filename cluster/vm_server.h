#pragma once

#include "ramet/actors/runtime.h"

// The API's capabilities for a VM and for a snapshot. They are for the I/O thread.
namespace ramet {

api::Vm::Client serve_vm(Runtime& runtime, VmId id, std::string tenant);

// For a VM's record, or its VmInfo.
template <typename Vm>
api::Vm::Client serve_vm(Runtime& runtime, Vm vm) {
  return serve_vm(runtime, VmId(vm.getId()), vm.getTenant());
}

api::Snapshot::Client serve_snapshot(Runtime& runtime, SnapshotId id);

}  // namespace ramet
