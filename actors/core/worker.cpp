#include "ramet/actors/core/worker.h"

namespace ramet {

Worker spawn_worker(caf::actor_system& system, const std::function<void()>& work) {
  return system.spawn<caf::detached>(
      [](const std::function<void()>& work) -> Worker::behavior_type {
        return {[work](const Message<msg::Done>& done) -> caf::result<Message<msg::Done>> {
          try {
            work();
            return done;
          } catch (...) {
            return to_caf(current_failure());
          }
        }};
      },
      work);
}

}  // namespace ramet
