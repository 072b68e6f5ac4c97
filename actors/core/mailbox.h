// Lets code that is no actor make requests of actors, local or remote. Any thread may use it.
#pragma once

#include <map>
#include <mutex>

#include "ramet/actors/core/messaging.h"

namespace ramet {

class Mailbox {
 public:
  explicit Mailbox(caf::actor_system& system);
  Mailbox(const Mailbox&) = delete;

  // Fails the requests that are under way.
  ~Mailbox();

  // `finish` runs on the thread that answers, and must not wait. Returns the request's number.
  uint64_t request(const caf::strong_actor_ptr& to, caf::message content, Finish<caf::message> finish);

  // For a thread that has an event loop. Dropping the promise forgets the request, and doesn't cancel it.
  template <typename Reply, typename Actor, typename... Parts>
  kj::Promise<Reply> ask(const Actor& to, const Parts&... parts) {
    uint64_t number = 0;
    auto answer = promise_of<caf::message>([&](Finish<caf::message> finish) {
      number =
          request(caf::actor_cast<caf::strong_actor_ptr>(to), caf::make_message(parts...), std::move(finish));
    });
    return answer.attach(kj::defer([pending = pending_, number] { pending->take(number); }))
        .then([](const caf::message& reply) { return only_part_of<Reply>(reply); });
  }

  template <typename Part>
  static const Part& only_part_of(const caf::message& reply) {
    if (!reply.match_elements<Part>()) {
      fail(ErrorCode::INTERNAL, "an actor has answered with a message of another type");
    }
    return reply.get_as<Part>(0);
  }

 private:
  struct Pending {
    Finish<caf::message> take(uint64_t number);

    std::mutex mutex;
    uint64_t last_number = 0;
    std::map<uint64_t, Finish<caf::message>> requests;
  };

  std::shared_ptr<Pending> pending_ = std::make_shared<Pending>();
  caf::actor companion_;
};

}  // namespace ramet
