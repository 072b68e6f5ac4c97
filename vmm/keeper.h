// The keeper: a process that holds a VM frozen at one instant, starts its forks and writes its snapshot.
#pragma once

#include "ramet/schema/control.capnp.h"
#include "ramet/vmm/change_tracker.h"
#include "ramet/vmm/machine.h"
#include "ramet/vmm/main_thread.h"

namespace ramet::vmm {

// The role of a process that holds a VM frozen at one instant, and serves control::Keeper.
class Keeper final : public Role {
 public:
  Keeper(Chassis chassis, storage::LayerStack disk, MachineState state, Changes changes, File socket)
      : chassis_(std::move(chassis)),
        disk_(std::move(disk)),
        state_(std::move(state)),
        changes_(std::move(changes)),
        socket_(std::move(socket)) {}

  std::unique_ptr<Role> run() override;

 private:
  class Server;

  void require_ram() const;
  void give_up_ram();
  void store(const File& pagemap, const storage::LayerStack& base, const std::string& base_name,
             storage::Layer& output);

  Chassis chassis_;
  storage::LayerStack disk_;
  MachineState state_;
  Changes changes_;
  bool has_ram_ = !changes_.has_copies();
  bool is_logged_ =
      changes_.written.has_value();  // Otherwise the next cut learns from this keeper what has changed.
  File socket_;
  MainThread main_thread_;
};

// An empty layer, and sealed ones, that the node has handed over.
storage::Layer create_layer(control::Layer::Reader layer);
storage::LayerStack open_layers(capnp::List<control::Layer>::Reader layers);

}  // namespace ramet::vmm
