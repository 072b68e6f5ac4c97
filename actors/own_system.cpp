#include "ramet/actors/own_system.h"

#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>

namespace ramet {
namespace {

struct SystemConfig : caf::actor_system_config {
  explicit SystemConfig(bool is_clustered) {
    if (is_clustered) {
      load<caf::io::middleman>();
    }
    // The default scheduler polls while idle.
    set("scheduler.policy", caf::atom("sharing"));
    // Some handlers wait for the disk, so there are more threads than a small host has CPUs.
    set("scheduler.max-threads", std::max(8U, std::thread::hardware_concurrency()));
  }
};

}  // namespace

struct OwnSystem::State {
  explicit State(bool is_clustered) : config(is_clustered), system(config) {}

  SystemConfig config;
  caf::actor_system system;
};

OwnSystem::OwnSystem(bool is_clustered) : state_(std::make_unique<State>(is_clustered)) {}

OwnSystem::~OwnSystem() = default;

caf::actor_system& OwnSystem::get() {
  return state_->system;
}

}  // namespace ramet
