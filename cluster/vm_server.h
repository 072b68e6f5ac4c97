#pragma once

#include "ramet/actors/runtime.h"

// The API's capabilities for a VM and for a snapshot. They are for the I/O thread.
namespace ramet {

api::Vm::Client serve_vm(Runtime& runtime, VmId id);
api::Snapshot::Client serve_snapshot(Runtime& runtime, SnapshotId id);

}  // namespace ramet
