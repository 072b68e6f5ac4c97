#include "ramet/actors/guest/callers.h"

namespace ramet {
namespace {

// So a guest that calls without end takes little of the node's time.
constexpr auto kPause = 10 * kj::MILLISECONDS;

}  // namespace

void GuestCallers::set_handler(Handler handler) {
  handler_ = std::move(handler);
  for (auto& [vm, line] : lines_) {
    restart(vm, line);
  }
}

void GuestCallers::attend(const VmId& vm, AgentLink& agent) {
  if (agent.has_agent() && !lines_.contains(vm)) {
    restart(vm, lines_.emplace(vm, Line{kj::addRef(agent)}).first->second);
  }
}

void GuestCallers::restart(const VmId& vm, Line& line) {
  line.tasks = kj::heap<kj::TaskSet>(ignore_failures());
  line.callers = 0;
  if (handler_) {
    line.tasks->add(kj::evalNow([&] { return accept(vm, line); }));
  }
}

kj::Promise<void> GuestCallers::accept(const VmId& vm, Line& line) {
  const auto go_on = [this, vm, &line] { return accept(vm, line); };
  if (line.callers >= kMaxCallersPerVm) {
    return line.ended.wait().then(kj::cp(go_on));
  }
  const auto serve = [this, vm, &line](kj::Own<kj::AsyncIoStream> stream) {
    ++line.callers;
    auto served = kj::evalNow([&] { return handler_(vm, kj::mv(stream)); }).attach(line.agent->use());
    line.tasks->add(served.catch_([](kj::Exception&& /*it_hung_up*/) {}).then([&line] {
      --line.callers;
      line.ended.notify();
    }));
    return kj::Promise<void>(kj::READY_NOW);
  };
  // A guest without a working agent is left alone, until something else has reached it.
  const auto rest = [&line](kj::Exception&& /*no_agent*/) { return line.agent->when_reconnected(); };
  return line.agent->accept_caller()
      .then(kj::cp(serve), kj::cp(rest))
      .then([&line] { return line.agent->timer().afterDelay(kPause); })
      .then(kj::cp(go_on));
}

}  // namespace ramet
