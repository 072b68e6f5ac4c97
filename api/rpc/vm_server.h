// The API's capabilities for a VM and for a snapshot. They are for the I/O thread.
#pragma once

#include "ramet/actors/node/runtime.h"
#include "ramet/api/access/rights.h"

namespace ramet {

api::Vm::Client serve_vm(Runtime& runtime, const Rights& rights, VmId id, std::string tenant);

// For a VM's record, or its VmInfo.
template <typename Vm>
api::Vm::Client serve_vm(Runtime& runtime, const Rights& rights, Vm vm) {
  return serve_vm(runtime, rights, VmId(vm.getId()), vm.getTenant());
}

// The calls that follow a command, through this link.
kj::Promise<void> answer_exec(AgentLink& agent,
                              capnp::CallContext<api::Vm::ExecParams, api::Vm::ExecResults> context,
                              const CommandId& id);
kj::Promise<void> answer_attach(AgentLink& agent,
                                capnp::CallContext<api::Vm::AttachParams, api::Vm::AttachResults> context);
kj::Promise<void> answer_spawn(AgentLink& agent,
                               capnp::CallContext<api::Vm::SpawnParams, api::Vm::SpawnResults> context,
                               const CommandId& id);

api::Snapshot::Client serve_snapshot(Runtime& runtime, SnapshotId id);

}  // namespace ramet
