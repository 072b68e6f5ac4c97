#pragma once

#include <map>
#include <memory>

namespace ramet {

// The actors of one kind. One is raised when it is first needed, and let go with its last lease, so there is
// never a second for the same key while the first has work.
template <typename Key, typename Actor>
class Roster {
 public:
  using Lease = std::shared_ptr<const Actor>;

  template <typename Spawn>
  Lease lease(const Key& key, const Spawn& spawn) {
    std::weak_ptr<const Actor>& entry = (*entries_)[key];
    if (Lease existing = entry.lock()) {
      return existing;
    }
    Lease fresh(new Actor(spawn()), [entries = entries_, key](const Actor* actor) {
      entries->erase(key);
      delete actor;
    });
    entry = fresh;
    return fresh;
  }

 private:
  using Entries = std::map<Key, std::weak_ptr<const Actor>>;

  std::shared_ptr<Entries> entries_ = std::make_shared<Entries>();
};

}  // namespace ramet
