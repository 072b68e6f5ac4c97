// The actor system of a node that is embedded in no other program. Its destructor waits for all actors.
#pragma once

#include <memory>

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet {

class OwnSystem {
 public:
  explicit OwnSystem(bool is_clustered);
  ~OwnSystem();

  caf::actor_system& get();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace ramet
