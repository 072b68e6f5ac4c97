// Takes the connections that programs in guests make to their node.
#pragma once

#include <map>

#include "ramet/actors/guest/agent_link.h"

namespace ramet {

class GuestCallers {
 public:
  static constexpr size_t kMaxCallersPerVm = 64;  // More wait in the guest.

  using Handler = std::function<kj::Promise<void>(const VmId&, kj::Own<kj::AsyncIoStream>)>;

  // Without one, callers wait. A change ends the connections that the last one serves.
  void set_handler(Handler handler);

  void attend(const VmId& vm, AgentLink& agent);
  void dismiss(const VmId& vm) { lines_.erase(vm); }

 private:
  struct Line {
    kj::Own<AgentLink> agent;
    size_t callers = 0;
    Condition ended{};
    kj::Own<kj::TaskSet> tasks{};
  };

  void restart(const VmId& vm, Line& line);
  kj::Promise<void> accept(const VmId& vm, Line& line);

  Handler handler_;
  std::map<VmId, Line> lines_;
};

}  // namespace ramet
