#include "ramet/vmm/running_vm.h"

#include <kj/debug.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ramet/schema/connection.h"
#include "ramet/storage/file_capability.h"
#include "ramet/vmm/keeper.h"
#include "ramet/vmm/process.h"

namespace ramet::vmm {
namespace {

// A guest that resets this often can't boot, and would burn a CPU for ever.
constexpr size_t kMaxRecentResets = 5;
constexpr std::chrono::seconds kResetWindow{10};

}  // namespace

// One for each connection.
class RunningVm::Server final : public control::Vmm::Server {
 public:
  explicit Server(RunningVm& vm) : vm_(vm) {}

  ~Server() {
    if (holds_pause_) {
      vm_.main_thread_.post([&vm = vm_] { vm.machine_->resume(); });
    }
  }

 private:
  kj::Promise<void> hello(HelloContext context) override {
    auto results = context.getResults();
    results.setVersion(control::PROTOCOL_VERSION);
    results.setPid(::getpid());
    const auto pidfd = static_cast<int>(::syscall(SYS_pidfd_open, ::getpid(), 0));
    results.setPidfd(offer_file(File(check(pidfd, "open a pidfd"))));
    vm_.main_thread_.call([&] { results.setTopLayer(vm_.disk_.top_name()); });
    return kj::READY_NOW;
  }

  kj::Promise<void> keep(KeepContext /*context*/) override {
    vm_.kept_ = true;
    return kj::READY_NOW;
  }

  kj::Promise<void> connect(ConnectContext context) override {
    const uint32_t port = context.getParams().getPort();
    File socket = take_file(context.getParams().getSocket());
    context.releaseParams();
    vm_.main_thread_.call([&] { vm_.machine_->connect(port, std::move(socket)); });
    return kj::READY_NOW;
  }

  kj::Promise<void> cut(CutContext context) override {
    const auto params = context.getParams();
    storage::Layer next = create_layer(params.getNextLayer());
    File socket = take_file(params.getKeeperSocket());
    const bool run_on = params.getThen() == control::Vmm::AfterCut::RUN_ON;
    Cut cut;
    vm_.main_thread_.call_forking([&] { return vm_.cut(std::move(next), std::move(socket), run_on, cut); });
    holds_pause_ = !run_on;

    auto results = context.getResults();
    results.setPauseNanos(cut.pause.count());
    results.setMachine(data_of(cut.state.bytes()));
    results.setTopLayer(vm_.disk_.top_name());
    return kj::READY_NOW;
  }

  kj::Promise<void> resume(ResumeContext /*context*/) override {
    vm_.main_thread_.call([&] { vm_.machine_->resume(); });
    holds_pause_ = false;
    return kj::READY_NOW;
  }

  kj::Promise<void> writeConsole(WriteConsoleContext context) override {
    const Bytes input = bytes_of(context.getParams().getData());
    vm_.main_thread_.call([&] { vm_.machine_->type(input); });
    return kj::READY_NOW;
  }

  RunningVm& vm_;
  bool holds_pause_ = false;
};

std::unique_ptr<Role> RunningVm::run() {
  if (endpoints_.last_words) {
    check(::dup2(endpoints_.last_words.get(), STDERR_FILENO), "redirect the standard error");
    endpoints_.last_words = {};
  }
  ::prctl(PR_SET_NAME, "ramet-vmm");
  std::vector<int> own = disk_.descriptors();
  std::ranges::copy(chassis_.descriptors(), std::back_inserter(own));
  own.insert(own.end(), {endpoints_.listener.get(), endpoints_.console.get()});
  close_all_except(own);

  console_.emplace(std::move(endpoints_.console),
                   first_state_ ? bytes_of((*first_state_)->getSerial().getScrollback()) : Bytes());
  start_machine(std::exchange(first_state_, std::nullopt));

  MainThread::start_event_loop([this](kj::AsyncIoContext& io) {
    auto listener = io.lowLevelProvider->wrapListenSocketFd(endpoints_.listener.get());
    auto connections = kj::heap<kj::TaskSet>(ignore_failures());
    return accept(io, *listener, *connections).attach(kj::mv(connections), kj::mv(listener));
  });
  return main_thread_.run();
}

kj::Promise<void> RunningVm::accept(kj::AsyncIoContext& io, kj::ConnectionReceiver& listener,
                                    kj::TaskSet& connections) {
  return listener.accept().then([&, this](kj::Own<kj::AsyncIoStream> stream) {
    auto connection = Connection::with_descriptors(stream.downcast<kj::AsyncCapabilityStream>(),
                                                   capnp::Capability::Client(kj::heap<Server>(*this)));
    auto closed = connection->when_closed().then([this] {
      if (!kept_) {
        end_process("the node gave up the VM's start");
      }
    });
    connections.add(closed.attach(kj::mv(connection)));
    return accept(io, listener, connections);
  });
}

void RunningVm::start_machine(const std::optional<MachineState>& state) {
  machine_.emplace(chassis_, disk_, *console_, state,
                   [this](const Halt& halt) { main_thread_.post([this, halt] { on_halt(halt); }); });
  machine_->resume();
}

void RunningVm::on_halt(const Halt& halt) {
  machine_.reset();
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(recent_resets_, [&](auto time) { return now - time > kResetWindow; });
  recent_resets_.push_back(now);
  if (halt.kind == Halt::Kind::kReset && recent_resets_.size() < kMaxRecentResets) {
    start_machine(std::nullopt);
    return;
  }

  disk_.seal();
  switch (halt.kind) {
    case Halt::Kind::kPowerOff:
      end_process(view(control::POWERED_OFF.get()));
    case Halt::Kind::kReset:
      end_process(concat("the guest reset itself ", kMaxRecentResets, " times in ", kResetWindow.count(),
                         " seconds"));
    case Halt::Kind::kFailure:
      end_process(halt.reason);
  }
}

std::unique_ptr<Role> RunningVm::cut(storage::Layer next_layer, File keeper_socket, bool run_on,
                                     Cut& result) {
  const auto paused_at = machine_->pause();
  try {
    if (machine_->has_halted()) {
      fail(ErrorCode::UNAVAILABLE, "the guest is rebooting or powering off");
    }
    result.state = machine_->save();
    if (check(::fork(), "fork the VMM") == 0) {
      return std::make_unique<Keeper>(std::move(chassis_), std::move(disk_).into_shared(), result.state,
                                      std::move(keeper_socket));
    }
  } catch (...) {
    machine_->resume();
    throw;
  }
  disk_.cut(std::move(next_layer));
  // The clock is read first: a vCPU that wakes may take this thread's CPU, and the guest runs from then on.
  result.pause = std::chrono::steady_clock::now() - paused_at;
  if (run_on) {
    machine_->resume();
  }
  return nullptr;
}

}  // namespace ramet::vmm
