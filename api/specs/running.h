// Steps in a guest, and what the API does with the services that they leave there.
#pragma once

#include "ramet/api/specs/plan.h"
#include "ramet/api/specs/step_log.h"

namespace ramet {

// Fails with `stepFailed`, the step's name and the end of its output.
Async<void> run_step(Runtime& runtime, VmId vm, Step step, std::shared_ptr<StepLog> log);

// An empty name is the dev server's.
Async<void> restart_service(Runtime& runtime, VmId vm, std::string name);
Async<void> read_service_log(Runtime& runtime, VmId vm, api::Vm::ReadServiceLogParams::Reader params);

}  // namespace ramet
