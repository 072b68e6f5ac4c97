// Ramet's actors, for a CAF program. schema/fleet.capnp has their messages, and docs/embedding.md the rest.
#pragma once

#include <caf/actor.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/expected.hpp>
#include <filesystem>

#include "ramet/actors/protocol.h"
#include "ramet/schema/fleet.capnp.h"

namespace spdlog {
class logger;
}  // namespace spdlog

namespace ramet::fleet {

struct Vm;
struct Forks;
struct Subscription;

// One VM, wherever it is and whatever its state. Each VM has one such actor, which ends with `notFound` when
// the VM is deleted, by whomever, and with `unavailable` when the Fleet is destroyed. It first answers every
// request. Requests may overtake each other, as the API's calls do.
//
// Besides the lines here, it takes the parameters of each method of api::Vm that has $route(actor), such as
// Suspend, Resume, Stop, Start, Update and Delete. It answers them with the VM's api::VmInfo, or else with
// Done.
using VmActor = WithLifecycle<caf::typed_actor, Answers, Answers<Inspect, api::VmInfo>,  //
                              Answers<Run, Ran>,                                         //
                              caf::replies_to<Message<Fork>>::with<Forks>,               //
                              Answers<TakeSnapshot, api::SnapshotInfo>,                  //
                              Answers<Rollback, api::VmInfo>,                            //
                              Answers<Migrate, api::VmInfo>>;

// All that one token may see, on a node or in its cluster.
using FleetActor = caf::typed_actor<caf::replies_to<Message<Create>>::with<Vm>,  //
                                    caf::replies_to<Message<GetVm>>::with<Vm>,   //
                                    Answers<ListVms, Page>,                      //
                                    Answers<ListSnapshots, Page>,                //
                                    Answers<Describe, Page>,                     //
                                    Answers<DeleteSnapshot, Done>,               //
                                    Answers<ListNodes, Nodes>,                   //
                                    caf::replies_to<Message<Subscribe>, caf::actor>::with<Subscription>>;

struct Vm {
  VmActor actor;
  Message<api::VmInfo> info;
};

struct Forks {
  std::vector<Vm> vms;
  std::chrono::nanoseconds pause{};  // How long their parent stood still.
};

// Its actor sends the subscriber each Message<Events> as a request, and the next when that is answered. It
// goes on across a lost connection. It ends with the subscriber, with an exit message, or with its own error,
// such as `cursorExpired`.
struct Subscription {
  caf::actor actor;
  std::string cursor;  // Where it begins.
};

// Lets these actors and their messages pass between CAF nodes. Each of the nodes calls it before it makes its
// actor system. A handle gives another node all the rights that this one has over the VM or the fleet.
void add_message_types(caf::actor_system_config& config);

template <typename Inspector>
typename Inspector::result_type inspect(Inspector& inspector, Vm& vm) {
  return inspector(caf::meta::type_name("Vm"), vm.actor, vm.info);
}

template <typename Inspector>
typename Inspector::result_type inspect(Inspector& inspector, Forks& forks) {
  return inspector(caf::meta::type_name("Forks"), forks.vms, forks.pause);
}

template <typename Inspector>
typename Inspector::result_type inspect(Inspector& inspector, Subscription& subscription) {
  return inspector(caf::meta::type_name("Subscription"), subscription.actor, subscription.cursor);
}

// For an error or an exit reason of these actors.
api::ErrorCode code_of(const caf::error& error);
std::string message_of(const caf::error& error);

// A node that runs already. The fields are those of RAMET_HOME, RAMET_ADDRESS and the like.
struct Address {
  std::filesystem::path home{};
  std::string address{};  // HOST:PORT. If set, `home` is not used.
  std::string token{};    // An administrator's or a tenant's. A local node needs none.
  std::filesystem::path ca_file{};
  std::string tenant{};
};

struct NodeOptions {
  std::filesystem::path home{};
  std::filesystem::path config_file{};    // By default HOME/ramet.toml, if there is one.
  std::shared_ptr<spdlog::logger> log{};  // By default it writes to HOME/node.log.

  // Where `ramet`, `ramet-vmm` and `ramet-agent` are. CMake defines this for those that belong to the
  // library.
  std::filesystem::path programs = RAMET_PROGRAMS;
};

// Owns the actors, and any node. Making and destroying it waits for them, so do both outside of any actor,
// and destroy it before the actor system.
class Fleet {
 public:
  static caf::expected<Fleet> connect(caf::actor_system& system, const Address& address);

  // Runs a node whose actors live in this system. It is like `ramet node`: other clients can use it too, and
  // its VMs outlive it.
  static caf::expected<Fleet> spawn_node(caf::actor_system& system, const NodeOptions& options);

  Fleet(Fleet&& other) noexcept;
  Fleet& operator=(Fleet&& other) noexcept;
  ~Fleet();

  [[nodiscard]] const FleetActor& actor() const;

 private:
  struct Parts;

  explicit Fleet(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace ramet::fleet
