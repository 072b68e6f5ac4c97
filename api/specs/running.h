// Steps in a guest, and what the API does with the services that they leave there.
#pragma once

#include "ramet/actors/guest/process.h"
#include "ramet/api/specs/plan.h"
#include "ramet/api/specs/step_log.h"

namespace ramet {

// Fails with `stepFailed`, the step's name and the end of its output.
Async<void> run_step(Runtime& runtime, VmId vm, Step step, std::shared_ptr<StepLog> log);

// By default an action reads its own input, and all that it prints goes to the log.
struct ActionStreams {
  kj::AsyncInputStream* input = nullptr;
  OptionalSink output{};
};

// The same for one action. `what` begins the message.
Async<void> run_action(Runtime& runtime, VmId vm, std::string what, Action action,
                       std::shared_ptr<StepLog> log, ActionStreams& streams);

// Waits for the work, and a while for the caller to have read its log.
Async<void> watch_steps(Runtime& runtime, kj::Promise<void> work, std::shared_ptr<StepLog> log,
                        OptionalSink& output);

// Serves Vm.resize: the VM's actor grows the disk, and then the guest its filesystem.
Async<Message<api::VmInfo>> resize_vm(Runtime& runtime, VmId vm, Resize request);

// An empty name is the dev server's.
Async<void> restart_service(Runtime& runtime, VmId vm, std::string name);
Async<void> read_service_log(Runtime& runtime, VmId vm, api::Vm::ReadServiceLogParams::Reader params);

}  // namespace ramet
