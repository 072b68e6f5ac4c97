// Tells CAF the names under which the embedded actors' messages travel.
#include "ramet/actors/fleet.h"

namespace ramet::fleet {
namespace {

template <typename Struct>
void add(caf::actor_system_config& config, const Message<Struct>* /*type*/) {
  // A schema's id stays the same if it is renamed.
  config.add_message_type<Message<Struct>>("ramet::Message<" + std::to_string(capnp::typeId<Struct>()) + ">");
}

// The other parts of messages are CAF's own, or are added by name.
void add(caf::actor_system_config& /*config*/, const void* /*type*/) {}

template <typename... Requests, typename... Replies>
void add_all(caf::actor_system_config& config,
             caf::detail::type_list<caf::typed_mpi<Requests, caf::output_tuple<Replies>>...> /*protocol*/) {
  (add(config, static_cast<const caf::detail::tl_head_t<Requests>*>(nullptr)), ...);
  (add(config, static_cast<const Replies*>(nullptr)), ...);
}

}  // namespace

void add_message_types(caf::actor_system_config& config) {
  add_all(config, VmActor::signatures());
  add_all(config, FleetActor::signatures());
  add(config, static_cast<const Message<Events>*>(nullptr));
  config.add_message_type<Vm>("ramet::fleet::Vm");
  config.add_message_type<Forks>("ramet::fleet::Forks");
  config.add_message_type<Subscription>("ramet::fleet::Subscription");
}

}  // namespace ramet::fleet
