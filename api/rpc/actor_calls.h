// The calls of the API that travel to an actor as messages. A node and a cluster differ only in how they
// send.
#pragma once

#include <functional>

#include "ramet/actors/core/envelope.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {

using Send = std::function<kj::Promise<Envelope>(const Envelope&)>;
using ForkCall = capnp::CallContext<api::Vm::ForkParams, api::Vm::ForkResults>;
using SnapshotCall = capnp::CallContext<api::Vm::SnapshotParams, api::Vm::SnapshotResults>;
using RollbackCall = capnp::CallContext<api::Vm::RollbackParams, api::Vm::RollbackResults>;

// For any method with $route(actor). `id` names the VM or the snapshot.
kj::Promise<void> answer_by_actor(const Method& method, AnyCall call, const std::string& id,
                                  const Send& send);

// A retry finds its result by the tenant, even if the VM is gone.
Message<msg::Fork> fork_request(ForkCall& call, const std::string& vm, const std::string& tenant);

void answer_fork(ForkCall& call, records::IdempotentResult::Reader result,
                 const std::function<api::Vm::Client(api::VmInfo::Reader)>& serve);

// This sets all results but the capability.
kj::Promise<void> answer_snapshot(SnapshotCall call, const std::string& vm, const std::string& tenant,
                                  const Send& send);

kj::Promise<void> answer_rollback(RollbackCall call, const std::string& vm, const Send& send);

}  // namespace ramet
