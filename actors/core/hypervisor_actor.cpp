#include "ramet/actors/core/hypervisor_actor.h"

#include <caf/send.hpp>

#include "ramet/actors/host/hypervisor.h"

namespace ramet {
namespace {

using Bridge = HypervisorActor::extend<caf::reacts_to<Completion>>;

template <typename Request, typename Reply>
auto hand_over(Bridge::pointer self, IoThread* thread, Hypervisor* hypervisor) {
  return [=](const Message<Request>& request) {
    auto promise = self->make_response_promise<Message<Reply>>();
    const auto finish = [promise, bridge = Bridge(self)](const Outcome<Reply>& outcome) {
      caf::anon_send(bridge, Completion{[promise, outcome] { deliver(promise, outcome); }});
    };
    thread->post([=](kj::AsyncIoContext& /*io*/) { hypervisor->serve(request, finish); });
    return promise;
  };
}

Bridge::behavior_type bridge(Bridge::pointer self, IoThread* thread, Hypervisor* hypervisor,
                             const ActorCounts::Entry& entry) {
  return {hand_over<msg::Launch, msg::Launched>(self, thread, hypervisor),
          hand_over<msg::Attach, msg::Launched>(self, thread, hypervisor),
          hand_over<msg::Watch, msg::Exited>(self, thread, hypervisor),
          hand_over<msg::Stop, msg::Exited>(self, thread, hypervisor),
          hand_over<msg::Terminate, msg::Done>(self, thread, hypervisor),
          hand_over<msg::SetEgress, msg::Done>(self, thread, hypervisor),
          hand_over<msg::Sweep, msg::Done>(self, thread, hypervisor),
          hand_over<msg::Freeze, msg::Frozen>(self, thread, hypervisor),
          hand_over<msg::Thaw, msg::Done>(self, thread, hypervisor),
          hand_over<msg::Store, msg::Stored>(self, thread, hypervisor),
          hand_over<msg::Release, msg::Done>(self, thread, hypervisor),
          hand_over<msg::BootTemplate, msg::BootedTemplate>(self, thread, hypervisor),
          hand_over<msg::AwaitIdle, msg::Done>(self, thread, hypervisor),
          hand_over<msg::Doze, msg::Done>(self, thread, hypervisor),
          hand_over<msg::Survey, msg::Surveyed>(self, thread, hypervisor),
          hand_over<msg::Hold, msg::Done>(self, thread, hypervisor),
          hand_over<msg::Tend, msg::HeldVms>(self, thread, hypervisor),
          hand_over<msg::CountHoldings, msg::Holdings>(self, thread, hypervisor),
          hand_over<msg::ClaimName, msg::Done>(self, thread, hypervisor),
          hand_over<msg::Sleep, msg::Done>(self, thread, hypervisor),
          [entry](const Completion& completion) { completion.deliver(); }};
}

}  // namespace

HypervisorActor spawn_hypervisor(caf::actor_system& system, IoThread& thread, Hypervisor& hypervisor,
                                 const ActorCounts::Entry& entry) {
  return system.spawn(bridge, &thread, &hypervisor, entry);
}

}  // namespace ramet
