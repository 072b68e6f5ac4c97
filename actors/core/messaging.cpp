#include "ramet/actors/core/messaging.h"

namespace ramet {

caf::error to_caf(const Failure& failure) {
  // To CAF, code 0 is no error.
  return {static_cast<uint8_t>(static_cast<int>(failure.code) + 1), caf::atom("ramet"),
          caf::make_message(failure.message)};
}

Failure from_caf(const caf::error& error) {
  if (error.category() == caf::atom("ramet") && error.context().match_elements<std::string>()) {
    return {static_cast<ErrorCode>(error.code() - 1), error.context().get_as<std::string>(0)};
  }
  return {ErrorCode::UNAVAILABLE, "one of Ramet's actors has ended: " + caf::to_string(error)};
}

// To CAF, the call is the empty response to a request that the actor has made.
std::function<void()> callback_in(caf::scheduled_actor* self, std::function<void()> then) {
  const caf::message_id id = self->new_request_id(caf::message_priority::normal).response_id();
  self->add_multiplexed_response_handler(id, caf::behavior{[then = std::move(then)] { then(); }});
  return [actor = caf::strong_actor_ptr(self->ctrl()), id] {
    actor->enqueue(nullptr, id, caf::message(), nullptr);
  };
}

}  // namespace ramet
