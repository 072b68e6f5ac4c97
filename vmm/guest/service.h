// Serves the agent's protocol to the node.
#pragma once

#include <map>
#include <set>

#include "ramet/vmm/guest/callers.h"
#include "ramet/vmm/guest/command.h"

namespace ramet::guest {

// What the agent does to the machine as a whole.
class System {
 public:
  virtual ~System() = default;

  virtual void set_clock(int64_t unix_nanos) = 0;
  virtual void slew_clock(int64_t nanos) = 0;
  virtual void reseed(Bytes entropy) = 0;

  // Gives the machine an identity of its own, unless it has this name already.
  virtual void rename(const std::string& name) = 0;

  // The same after a boot, unless its disk has the whole identity that was made for this name.
  virtual void complete_identity(const std::string& name) = 0;

  // Waits for the end of the boot.
  virtual void settle() = 0;

  // Begins a clean shutdown.
  virtual void power_off() = 0;

  // Programs, with their arguments, that serve on their standard input and output. A system may have no SSH
  // server.
  virtual std::vector<std::string> file_worker() = 0;
  virtual std::vector<std::string> ssh_server() = 0;
};

// Serves agent.capnp. All connections share one.
class Service final : public agent::Agent::Server {
 public:
  static constexpr size_t kMaxEndedDetachedCommands = 64;

  // Each command gets a cgroup under `cgroup_root`, unless that is empty.
  Service(kj::AsyncIoContext& io, System& system, Callers& callers, fs::path cgroup_root);

 private:
  kj::Promise<void> hello(HelloContext context) override;
  kj::Promise<void> setClock(SetClockContext context) override;
  kj::Promise<void> readClock(ReadClockContext context) override;
  kj::Promise<void> slewClock(SlewClockContext context) override;
  kj::Promise<void> takeOver(TakeOverContext context) override;
  kj::Promise<void> start(StartContext context) override;
  kj::Promise<void> read(ReadContext context) override;
  kj::Promise<void> write(WriteContext context) override;
  kj::Promise<void> feed(FeedContext context) override;
  kj::Promise<void> closeInput(CloseInputContext context) override;
  kj::Promise<void> wait(WaitContext context) override;
  kj::Promise<void> signal(SignalContext context) override;
  kj::Promise<void> forget(ForgetContext context) override;
  kj::Promise<void> settle(SettleContext context) override;
  kj::Promise<void> list(ListContext context) override;
  kj::Promise<void> attach(AttachContext context) override;
  kj::Promise<void> detach(DetachContext context) override;
  kj::Promise<void> powerOff(PowerOffContext context) override;
  kj::Promise<void> resize(ResizeContext context) override;
  kj::Promise<void> awaitCaller(AwaitCallerContext context) override;

  void detach_or_end(const std::string& id);
  void end(const std::string& id);
  kj::Own<Command> find(capnp::Text::Reader id);
  void drop_old_commands();
  void remove_empty_cgroups() const;

  kj::AsyncIoContext& io_;
  System& system_;
  Callers& callers_;
  fs::path cgroup_root_;
  uint64_t instance_ = 0;
  std::map<std::string, kj::Own<Command>> commands_;  // Ids sort by age.
  std::set<std::string> file_workers_;                // Among them.
  kj::TaskSet background_;
};

}  // namespace ramet::guest
