#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/typed_actor.hpp>

#include "ramet/schema/message.h"

// Ramet's messages pass between the actors of one system, and are not serialized by CAF.
template <typename Struct>
struct caf::allowed_unsafe_message_type<ramet::Message<Struct>> : std::true_type {};

namespace ramet {

// One line of an actor's protocol.
template <typename Request, typename Reply>
using Answers = typename caf::replies_to<Message<Request>>::template with<Message<Reply>>;

}  // namespace ramet
