#include "ramet/vmm/running_vm.h"

#include <kj/debug.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/vmm/keeper.h"
#include "ramet/vmm/process.h"

namespace ramet::vmm {
namespace {

// A guest that resets this often can't boot, and would burn a CPU for ever.
constexpr size_t kMaxRecentResets = 5;
constexpr std::chrono::seconds kResetWindow{10};

void describe_file(control::OpenFile::Builder description, const std::string& name, const File& file) {
  description.setId(name);
  description.setStoredBytes(file.allocated_bytes());
}

pid_t fork_keeper(const GuestMemory& memory, bool needs_ram) {
  if (!needs_ram) {
    memory.pass_to_children(false);
  }
  const pid_t child = ::fork();
  if (const int error = errno; child != 0 && !needs_ram) {
    memory.pass_to_children(true);
    errno = error;
  }
  return check(child, "fork the VMM");
}

}  // namespace

// One for each connection.
class RunningVm::Server final : public control::Vmm::Server {
 public:
  explicit Server(RunningVm& vm) : vm_(vm) {}

  ~Server() {
    vm_.main_thread_.post([&vm = vm_, own = unsigned{frozen_} + unsigned{held_}, has_cut = has_cut_] {
      if (has_cut) {
        vm.stop_tracking();
      }
      vm.pauses_ -= own;
      vm.pause_or_resume();
    });
  }

 private:
  // On the main thread.
  void set_reason_to_pause(bool& reason, bool value) {
    vm_.pauses_ += unsigned{value} - unsigned{std::exchange(reason, value)};
    vm_.pause_or_resume();
  }

  kj::Promise<void> hello(HelloContext context) override {
    auto results = context.getResults();
    results.setVersion(control::PROTOCOL_VERSION);
    results.setWitness(offer_witness());
    vm_.main_thread_.call([&] { results.setTopLayer(vm_.disk_.top_name()); });
    return kj::READY_NOW;
  }

  kj::Promise<void> keep(KeepContext context) override {
    if (!std::exchange(vm_.kept_, true) && context.getParams().hasPagemap()) {
      vm_.huge_pages_.start(take_file(context.getParams().getPagemap()));
    }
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
    const bool stay_paused = params.getThen() == control::Vmm::AfterCut::STAY_PAUSED;
    Cut cut{{params.getName(), params.hasPagemap() ? take_file(params.getPagemap()) : File(),
             params.getBase(), stay_paused},
            {},
            {}};
    has_cut_ = true;
    vm_.main_thread_.call_forking([&] {
      vm_.huge_pages_.park();
      KJ_ON_SCOPE_FAILURE(vm_.pause_or_resume(); vm_.resume_huge_pages());
      auto keeper = vm_.cut(std::move(next), std::move(socket), cut);
      if (!keeper) {
        set_reason_to_pause(frozen_, stay_paused);
        vm_.resume_huge_pages();
        vm_.describe_work(context.getResults().initWork());
      }
      return keeper;
    });

    auto results = context.getResults();
    results.setPauseNanos(cut.pause.count());
    results.setMachine(data_of(cut.state.bytes()));
    results.setTopLayer(vm_.disk_.top_name());
    return kj::READY_NOW;
  }

  kj::Promise<void> stopTracking(StopTrackingContext /*context*/) override {
    vm_.main_thread_.call([this] { vm_.stop_tracking(); });
    return kj::READY_NOW;
  }

  kj::Promise<void> resume(ResumeContext /*context*/) override {
    vm_.main_thread_.call([this] { set_reason_to_pause(frozen_, false); });
    return kj::READY_NOW;
  }

  kj::Promise<void> hold(HoldContext /*context*/) override {
    vm_.main_thread_.call([this] { set_reason_to_pause(held_, true); });
    return kj::READY_NOW;
  }

  kj::Promise<void> release(ReleaseContext /*context*/) override {
    vm_.main_thread_.call([this] { set_reason_to_pause(held_, false); });
    return kj::READY_NOW;
  }

  kj::Promise<void> measure(MeasureContext context) override {
    auto results = context.getResults();
    auto work = results.initWork();
    vm_.main_thread_.call([&] { vm_.describe_work(work); });
    results.setCpuNanos(work.getCpuNanos());
    results.setDiskBytes(work.getDiskReadBytes() + work.getDiskWrittenBytes());
    results.setNetworkBytes(work.getReceivedBytes() + work.getSentBytes());
    return kj::READY_NOW;
  }

  kj::Promise<void> growDisk(GrowDiskContext context) override {
    const uint64_t bytes = context.getParams().getBytes();
    vm_.main_thread_.call([&] {
      vm_.machine_->without_devices([&] { vm_.disk_.grow(bytes); });
      vm_.chassis_.disk_bytes = vm_.disk_.size_bytes();
      vm_.machine_->announce_disk_size();
    });
    return kj::READY_NOW;
  }

  kj::Promise<void> setNetwork(SetNetworkContext context) override {
    const net::Policy network(context.getParams().getNetwork());
    vm_.main_thread_.call([&] { vm_.machine_->set_network(vm_.network_ = network); });
    return kj::READY_NOW;
  }

  kj::Promise<void> powerOff(PowerOffContext /*context*/) override {
    vm_.main_thread_.post([&vm = vm_] { vm.on_halt({Halt::Kind::kPowerOff, ""}); });
    return kj::READY_NOW;
  }

  kj::Promise<void> replaceLayers(ReplaceLayersContext context) override {
    const auto params = context.getParams();
    storage::LayerStack same = open_layers(params.getSame());
    vm_.main_thread_.call([&] {
      vm_.machine_->without_devices(
          [&] { vm_.disk_.replace_below(view(params.getBelow()), std::move(same)); });
    });
    return kj::READY_NOW;
  }

  kj::Promise<void> limitDisk(LimitDiskContext context) override {
    const auto params = context.getParams();
    vm_.budget_.set(take_file(params.getFloor()), params.getAllowanceBytes(), params.getSlackBytes());
    return kj::READY_NOW;
  }

  kj::Promise<void> awaitStall(AwaitStallContext context) override {
    allow_cancellation(context);
    auto changed = kj::newPromiseAndCrossThreadFulfiller<DiskBudget::Stall>();
    vm_.budget_.when_stall_is_not(
        context.getParams().getKnown(),
        [fulfiller = std::make_shared<decltype(changed.fulfiller)>(kj::mv(changed.fulfiller))](
            DiskBudget::Stall stall) { (*fulfiller)->fulfill(std::move(stall)); });
    return changed.promise.then(
        [context](const DiskBudget::Stall& stall) mutable { context.getResults().setStall(*stall); });
  }

  kj::Promise<void> listFiles(ListFilesContext context) override {
    auto results = context.getResults();
    vm_.main_thread_.call([&] {
      auto layer = vm_.disk_.layers().begin();
      for (auto description : results.initDisk(vm_.disk_.layers().size())) {
        describe_file(description, layer->name(), layer->file());
        ++layer;
      }
      auto mapped = vm_.chassis_.loader.files().begin();
      for (auto description : results.initMemory(vm_.chassis_.loader.files().size())) {
        describe_file(description, mapped->first, mapped->second);
        ++mapped;
      }
    });
    return kj::READY_NOW;
  }

  kj::Promise<void> writeConsole(WriteConsoleContext context) override {
    const Bytes input = bytes_of(context.getParams().getData());
    vm_.main_thread_.call([&] { vm_.machine_->type(input); });
    return kj::READY_NOW;
  }

  RunningVm& vm_;
  bool frozen_ = false;
  bool held_ = false;
  bool has_cut_ = false;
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
  pager_.emplace(chassis_.memory, chassis_.loader, chassis_.userfaultfd,
                 [](const Failure& failure) { end_process(to_text(failure)); });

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

void RunningVm::change_ram(std::function<void()> change) {
  main_thread_.post([this, change = std::move(change)] {
    machine_->pause();
    change();
    pause_or_resume();
  });
}

void RunningVm::start_machine(const std::optional<MachineState>& state) {
  machine_.emplace(chassis_, disk_, budget_, *console_, network_, state,
                   [this](const Halt& halt) { main_thread_.post([this, halt] { on_halt(halt); }); });
  pause_or_resume();
}

void RunningVm::pause_or_resume() {
  if (pauses_ > 0) {
    machine_->pause();
  } else {
    machine_->resume();
  }
}

void RunningVm::resume_huge_pages() {
  if (!tracker_.is_tracking()) {
    huge_pages_.unpark();
  }
}

void RunningVm::stop_tracking() {
  postponed_freeing_ = {};
  tracker_.stop();
  resume_huge_pages();
}

void RunningVm::describe_work(api::Work::Builder work) const {
  timespec cpu{};
  check(::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu), "read the CPU time");
  work.setCpuNanos(cpu.tv_sec * 1'000'000'000 + cpu.tv_nsec);
  const Traffic traffic = machine_->traffic_on_top_of(earlier_traffic_);
  work.setDiskReadBytes(traffic.disk_read_bytes);
  work.setDiskWrittenBytes(traffic.disk_written_bytes);
  work.setReceivedBytes(traffic.received_bytes);
  work.setSentBytes(traffic.sent_bytes);
}

void RunningVm::on_halt(const Halt& halt) {
  earlier_traffic_ = machine_->traffic_on_top_of(earlier_traffic_);
  machine_.reset();
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(recent_resets_, [&](auto time) { return now - time > kResetWindow; });
  recent_resets_.push_back(now);
  if (halt.kind == Halt::Kind::kReset && recent_resets_.size() < kMaxRecentResets) {
    start_machine(std::nullopt);
    return;
  }

  try {
    disk_.seal();
  } catch (const kj::Exception&) {
    // What the guest has flushed is in the journal, from which the node salvages it.
  }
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

// Leaves the machine paused.
std::unique_ptr<Role> RunningVm::cut(storage::Layer next_layer, File keeper_socket, Cut& result) {
  const auto paused_at = machine_->pause();
  if (machine_->has_halted()) {
    fail(ErrorCode::UNAVAILABLE, "the guest is rebooting or powering off");
  }
  result.state = machine_->save();
  pager_->park();
  bool is_keeper = false;
  KJ_DEFER(if (!is_keeper) { pager_->unpark(); });
  Changes changes = tracker_.note(result.wanted);
  // A migration's last cut is followed by this VMM's end, while the rest of the hand-over needs the host's
  // cores.
  if (result.wanted.stays_paused && tracker_.is_tracking()) {
    postponed_freeing_ = postpone_freeing_memory(tracker_.descriptor());
  }
  is_keeper = fork_keeper(chassis_.memory, !changes.has_copies()) == 0;
  if (is_keeper) {
    return std::make_unique<Keeper>(std::move(chassis_), std::move(disk_).into_shared(), result.state,
                                    std::move(changes), std::move(keeper_socket));
  }
  disk_.cut(std::move(next_layer));
  // The clock is read now: a vCPU that wakes may take this thread's CPU, and the guest runs from then on.
  result.pause = std::chrono::steady_clock::now() - paused_at;
  return nullptr;
}

}  // namespace ramet::vmm
