#include "ramet/api/rpc/waking.h"

#include "ramet/actors/core/task.h"

namespace ramet {

kj::Promise<void> when_awake(Runtime& runtime, const VmId& vm,
                             const std::function<kj::Promise<void>()>& use) {
  if (runtime.host().vmms.is_awake(vm)) {
    return use();
  }
  return runtime.ask_vm<api::VmInfo>(vm, Message<fleet::Resume>()).then([&runtime, vm, use](auto&& /*info*/) {
    return when_awake(runtime, vm, use);
  });
}

}  // namespace ramet
