// The role of a process that runs a VM and serves control::Vmm.
#pragma once

#include "ramet/vmm/change_tracker.h"
#include "ramet/vmm/huge_pages.h"
#include "ramet/vmm/machine.h"
#include "ramet/vmm/main_thread.h"
#include "ramet/vmm/pager.h"

namespace ramet::vmm {

class RunningVm final : public Role {
 public:
  struct Endpoints {
    File listener;
    File console;
    File last_words;  // Optional: replaces the standard error.
  };

  // Restores `state`, or else boots.
  RunningVm(Chassis chassis, storage::Disk disk, std::optional<MachineState> state, net::Policy network,
            Endpoints endpoints)
      : chassis_(std::move(chassis)),
        disk_(std::move(disk)),
        first_state_(std::move(state)),
        network_(std::move(network)),
        endpoints_(std::move(endpoints)) {}

  std::unique_ptr<Role> run() override;

 private:
  class Server;

  struct Cut {
    ChangeTracker::Cut wanted;
    std::chrono::nanoseconds pause{};
    MachineState state;
  };

  // On the event loop's thread.
  kj::Promise<void> accept(kj::AsyncIoContext& io, kj::ConnectionReceiver& listener,
                           kj::TaskSet& connections);

  // On any other.
  void change_ram(std::function<void()> change);

  // On the main thread.
  void start_machine(const std::optional<MachineState>& state);
  void pause_or_resume();
  void resume_huge_pages();
  void stop_tracking();
  void describe_work(api::Work::Builder work) const;
  void on_halt(const Halt& halt);
  std::unique_ptr<Role> cut(storage::Layer next_layer, File keeper_socket, Cut& result);

  Chassis chassis_;
  storage::Disk disk_;
  DiskBudget budget_;
  std::optional<MachineState> first_state_;
  net::Policy network_;
  Endpoints endpoints_;

  MainThread main_thread_;
  HugePages huge_pages_{chassis_.memory, [this](const auto& change) { change_ram(change); }};
  std::optional<Pager> pager_;
  std::optional<ConsoleLog> console_;
  std::optional<Machine> machine_;
  std::deque<std::chrono::steady_clock::time_point> recent_resets_;
  Traffic earlier_traffic_;  // Before the guest last reset itself.
  ChangeTracker tracker_{chassis_.memory, chassis_.loader, chassis_.userfaultfd};
  File postponed_freeing_;
  unsigned pauses_ = 0;  // The guest runs while the node has no reason to keep it still.
  bool kept_ = false;
};

}  // namespace ramet::vmm
