#include "ramet/actors/core/mailbox.h"

#include <caf/actor_companion.hpp>

namespace ramet {

// CAF doesn't schedule a companion: whoever sends it a message runs its handler.
Mailbox::Mailbox(caf::actor_system& system) : companion_(system.spawn<caf::actor_companion, caf::hidden>()) {
  caf::actor_cast<caf::actor_companion*>(companion_)
      ->on_enqueue([pending = pending_](caf::mailbox_element_ptr response) {
        if (const auto finish = pending->take(response->mid.request_id().integer_value())) {
          const caf::message reply = response->move_content_to_message();
          if (reply.match_elements<caf::error>()) {
            finish(from_caf(reply.get_as<caf::error>(0)));
          } else {
            finish(reply);
          }
        }
      });
  leave_caf();
}

Mailbox::~Mailbox() {
  // This waits for a handler that runs. CAF declares disconnect() for it, and doesn't define that.
  auto* companion = caf::actor_cast<caf::actor_companion*>(companion_);
  companion->on_enqueue([](caf::mailbox_element_ptr /*too_late*/) {});
  companion->cleanup(caf::exit_reason::normal, nullptr);
  std::unique_lock lock(pending_->mutex);
  const auto left = std::exchange(pending_->requests, {});
  lock.unlock();
  for (const auto& entry : left) {
    entry.second(Failure{ErrorCode::UNAVAILABLE, "the node is stopping"});
  }
}

uint64_t Mailbox::request(const caf::strong_actor_ptr& to, caf::message content,
                          Finish<caf::message> finish) {
  std::unique_lock lock(pending_->mutex);
  const uint64_t number = ++pending_->last_number;
  pending_->requests.emplace(number, std::move(finish));
  lock.unlock();
  to->enqueue(caf::actor_cast<caf::strong_actor_ptr>(companion_), caf::make_message_id(number),
              std::move(content), nullptr);
  return number;
}

Finish<caf::message> Mailbox::Pending::take(uint64_t number) {
  const std::lock_guard lock(mutex);
  auto entry = requests.extract(number);
  return entry ? std::move(entry.mapped()) : nullptr;
}

}  // namespace ramet
