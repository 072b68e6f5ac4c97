#include "ramet/node/own_system.h"

#include <unistd.h>

#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>

#include "ramet/schema/id.h"

namespace ramet {
namespace {

// CAF makes a node's id of the MAC addresses, the root file system's UUID and the process id, and nodes with
// one id can't connect. Emulated hosts have all three in common, and so may containers.
class RandomIdMiddleman final : public caf::io::middleman {
 public:
  explicit RandomIdMiddleman(caf::actor_system& system) : middleman(system), multiplexer_(&system) {}

  static caf::actor_system::module* make(caf::actor_system& system, caf::detail::type_list<> /*backend*/) {
    return new RandomIdMiddleman(system);
  }

  caf::io::network::multiplexer& backend() override { return multiplexer_; }

  void init(caf::actor_system_config& config) override {
    middleman::init(config);
    caf::node_id::default_data::host_id_type host{};
    fill_random(host);
    // CAF has no setter. No actor has a copy yet.
    const_cast<caf::node_id&>(system().node()) = caf::make_node_id(static_cast<uint32_t>(::getpid()), host);
  }

 private:
  caf::io::network::default_multiplexer multiplexer_;
};

struct SystemConfig : caf::actor_system_config {
  explicit SystemConfig(bool is_clustered) {
    if (is_clustered) {
      load<RandomIdMiddleman>();
      // These would decode heartbeats on the scheduler's threads, which may all be waiting for the disk.
      set("middleman.workers", size_t{0});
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
