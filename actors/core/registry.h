// Finds a node's actors by name, and spawns those that are missing. Any thread may use it.
#pragma once

#include <map>
#include <mutex>

#include "ramet/actors/core/messaging.h"

namespace ramet {

// It keeps no actor alive. One lives while somebody has its handle, or while it has a request or awaits an
// effect. So an idle VM takes no RAM, and no name ever has a second actor while the first has work.
class Registry {
 public:
  caf::strong_actor_ptr find_or_spawn(const std::string& name,
                                      const std::function<caf::strong_actor_ptr()>& spawn) {
    std::unique_lock lock(table_->mutex);
    caf::weak_actor_ptr& entry = table_->actors[name];
    if (auto known = caf::actor_cast<caf::strong_actor_ptr>(entry)) {
      return known;
    }
    auto actor = spawn();
    entry = actor.get();
    // An actor's end takes the lock, so no handle is dropped under it.
    lock.unlock();
    actor->get()->attach_functor([table = table_, name, id = actor->id()] {
      const std::lock_guard leaving(table->mutex);
      if (const auto found = table->actors.find(name);
          found != table->actors.end() && found->second->id() == id) {
        table->actors.erase(found);
      }
    });
    return actor;
  }

 private:
  struct Table {
    std::mutex mutex;
    std::map<std::string, caf::weak_actor_ptr> actors;
  };

  std::shared_ptr<Table> table_ = std::make_shared<Table>();
};

}  // namespace ramet
