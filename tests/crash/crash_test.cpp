// Runs random operations on a real node, VMM and guest, with a fault at one durable step of each, and
// compares what is left with a model. For each kind of operation and of fault, the step moves on by one each
// time, until it is past the operation's last.

#include <sys/file.h>

#include "ramet/node/home.h"
#include "ramet/tests/crash/model.h"
#include "ramet/tests/rig/faulty_host.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using api::VmState;
using Kind = api::Event::Kind;

constexpr size_t kMaxVms = 4;
constexpr size_t kMaxSnapshots = 3;

bool is_off(VmState state) {
  return state == VmState::STOPPED || state == VmState::FAILED;
}

// The node looks for stalled writes now and then, so one that met a full disk may show for a moment
// afterwards.
VmState ignoring_hold(VmState state) {
  return state == VmState::HELD ? VmState::RUNNING : state;
}

struct Operation {
  std::string name;
  std::string vm{};
  std::function<void(Client&)> run{};

  // What an acknowledgement promises: so many events of a kind, or else a state of the VM.
  std::optional<Kind> kind{};
  size_t count = 1;
  std::optional<VmState> state{};

  Content content{};  // Of what it makes, or rolls back to.
};

class Trial {
 public:
  explicit Trial(uint64_t seed) : random_(seed), node_(TestNode::with_freestanding_guest()), host_(node_) {
    node_.up();
    api_.emplace(node_);
    FreestandingVm::create(api_->client, 128 * kMiB).remove();
    api_->wait_until_settled();
    api_->events_after(cursor_);
    empty_files_ = node_.count_files("files");
  }

  void run(int faults) {
    while (faults_ < faults) {
      perform(choose());
    }
    verify_all();
    remove_all();
  }

 private:
  template <typename Map>
  auto& pick(Map& map) {
    return *std::next(map.begin(), random_() % map.size());
  }

  Operation choose() {
    for (;;) {
      if (auto operation = propose()) {
        return *operation;
      }
    }
  }

  std::optional<Operation> propose() {
    const uint64_t dice = random_() % 20;
    if (model_.vms.empty() || (dice == 0 && model_.vms.size() < kMaxVms)) {
      return creation();
    }
    auto& entry = pick(model_.vms);
    const std::string id = entry.first;
    const ModelVm& vm = entry.second;
    const auto with = [id](auto make_request) {
      return [id, make_request](Client& client) {
        auto handle = client.vm(id);
        client.call(make_request(handle));
      };
    };
    if (dice <= 6 && vm.state == VmState::RUNNING) {
      return writing(id);
    }
    if (dice <= 8 && vm.state != VmState::RUNNING) {
      return Operation{is_off(vm.state) ? "start" : "resume",
                       id,
                       with([](auto& handle) { return handle.startRequest(); }),
                       {},
                       0,
                       VmState::RUNNING};
    }
    if ((dice == 9 || dice == 10) && !is_off(vm.state) && model_.vms.size() + 2 <= kMaxVms) {
      const auto fork = [](auto& handle) {
        auto request = handle.forkRequest();
        request.setCount(2);
        return request;
      };
      return Operation{
          concat("fork ", enum_name(vm.state)), id, with(fork), Kind::VM_CREATED, 2, {}, vm.content};
    }
    if ((dice == 11 || dice == 12) && model_.snapshots.size() < kMaxSnapshots) {
      Content stored = vm.content;
      stored.flush();
      return Operation{concat("snapshot ", enum_name(vm.state)),
                       id,
                       with([](auto& handle) { return handle.snapshotRequest(); }),
                       Kind::SNAPSHOT_CREATED,
                       1,
                       {},
                       stored};
    }
    if ((dice == 13 || dice == 14) && vm.state == VmState::RUNNING) {
      return Operation{"suspend", id, with([](auto& handle) { return handle.suspendRequest(); }),
                       {},        0,  VmState::SUSPENDED};
    }
    if (dice == 15 && !model_.snapshots.empty()) {
      const auto& snapshot = pick(model_.snapshots);
      const auto roll_back = [to = snapshot.first](auto& handle) {
        auto request = handle.rollbackRequest();
        request.setSnapshot(to);
        return request;
      };
      return Operation{"rollback", id, with(roll_back), Kind::VM_ROLLED_BACK, 1, {}, snapshot.second};
    }
    if (dice == 16 && !is_off(vm.state)) {
      return Operation{"stop", id, with([](auto& handle) { return handle.stopRequest(); }),
                       {},     0,  VmState::STOPPED};
    }
    if ((dice == 17 && model_.vms.size() > 1) || (dice == 18 && model_.vms.size() > 2)) {
      return Operation{"delete", id, with([](auto& handle) { return handle.deleteRequest(); }),
                       Kind::VM_DELETED};
    }
    if (dice == 19 && !model_.snapshots.empty()) {
      const auto remove = [snapshot = pick(model_.snapshots).first](Client& client) {
        client.call(client.snapshot(snapshot).deleteRequest());
      };
      return Operation{"delete snapshot", "", remove, Kind::SNAPSHOT_DELETED};
    }
    return std::nullopt;
  }

  Operation creation() {
    Operation operation{"create", "", {}, Kind::VM_CREATED};
    std::string snapshot;
    if (!model_.snapshots.empty() && random_() % 4 > 0) {
      std::tie(snapshot, operation.content) = pick(model_.snapshots);
    }
    operation.run = [snapshot](Client& client) {
      auto request = client.tenant().createRequest();
      request.getSpec().getMemory().setBytes(128 * kMiB);
      request.getSpec().setSnapshot(snapshot);
      client.call(request);
    };
    return operation;
  }

  // Until the guest has answered, a cell may hold either value. A quarter of the values are zero, which is
  // not stored.
  Operation writing(const std::string& id) {
    const auto cell = static_cast<uint8_t>(random_() % Content::kCells);
    const auto value = static_cast<uint8_t>(random_() % 4 == 0 ? 0 : 1 + random_() % 254);
    const bool flushes = random_() % 3 > 0;
    const auto write = [=, this](Client& client) {
      const FreestandingVm guest(client, id);
      Content& content = model_.vms.at(id).content;
      const std::string arguments = {static_cast<char>(cell), static_cast<char>(value)};
      content.ram[cell].insert(value);
      guest.ask("m" + arguments);
      content.ram[cell] = {value};
      content.disk[cell].insert(value);
      content.disk_after_crash[cell].insert(value);
      if (guest.ask("d" + arguments) == "disk 0") {
        content.disk[cell] = {value};
      }
      if (flushes && guest.ask('f') == "flush 0") {
        content.flush();
      }
    };
    return {"write", id, write, {}, 0};
  }

  // Arms a fault at the next step that this kind of work has not met it at.
  int64_t& arm(const std::string& work) {
    const auto fault =
        std::array{Fault::kHostCrash, Fault::kKill, Fault::kIoError, Fault::kNoSpace}[random_() % 4];
    int64_t& step = next_step_[{work, fault}];
    host_.arm(fault, step + 1);
    return step;
  }

  std::optional<FaultyHost::Strike> disarm(int64_t& step) {
    auto strike = host_.disarm();
    step = strike ? step + 1 : 0;
    if (strike) {
      history_ += concat("  fault ", ++faults_, ", of kind ", static_cast<int>(strike->fault), ", in ",
                         strike->victim, ": ", strike->step, "\n");
    }
    return strike;
  }

  void perform(const Operation& operation) {
    // Without some undisturbed operations, little would ever be built up.
    int64_t* step = random_() % 3 == 0 ? nullptr : &arm(operation.name);
    const Failure failure = failure_of([&] { operation.run(api_->client); });
    // The work behind an operation has durable steps too, and is sometimes left to meet the next one's fault.
    if (random_() % 4 > 0) {
      REQUIRE(failure_of([&] { api_->wait_until_settled(); }).code != ErrorCode::DEADLINE_EXCEEDED);
    }
    const auto strike = step == nullptr ? std::nullopt : disarm(*step);
    history_ += concat(operation.name, " ", operation.vm, " -> ", failure.message, "\n");
    INFO(history_);
    REQUIRE((strike || failure.message.empty()));
    REQUIRE(failure.code != ErrorCode::DEADLINE_EXCEEDED);

    const Losses losses = strike ? recover_from(*strike) : Losses::kNone;
    const size_t promised = follow_events(operation, losses);
    if (operation.kind) {
      REQUIRE((promised == operation.count || (promised == 0 && !failure.message.empty())));
    }
    if (operation.state && failure.message.empty()) {
      const VmState state = model_.vms.at(operation.vm).state;
      const bool may_be_off = *operation.state == VmState::STOPPED ||
                              (*operation.state == VmState::RUNNING && losses != Losses::kNone);
      REQUIRE((state == *operation.state || (may_be_off && is_off(state))));
    }
    compare_lists();
    for (auto& [id, vm] : model_.vms) {
      if (vm.state == VmState::RUNNING && (id == operation.vm || operation.kind == Kind::VM_CREATED)) {
        observe(id, vm.content);
      }
    }
  }

  enum class Losses { kNone, kOneVmm, kAllVmms };

  Losses recover_from(const FaultyHost::Strike& strike) {
    const bool hit_vmm = strike.victim == "ramet-vmm";
    const bool hit_node = !hit_vmm && strike.victim != "ramet-keeper";
    if (strike.fault == Fault::kHostCrash) {
      restart_host();
      return Losses::kAllVmms;
    }
    // Only an error in the catalog's own files, other than a lack of space, calls for a restart.
    const bool broke_catalog =
        strike.fault == Fault::kIoError && strike.step.find("/catalog") != std::string::npos;
    if (broke_catalog || (hit_node && strike.fault == Fault::kKill)) {
      api_.reset();
      if (broke_catalog) {
        node_.kill(SIGKILL);
      }
      return restart_node() ? Losses::kAllVmms : Losses::kNone;
    }
    return hit_vmm && strike.fault == Fault::kKill ? Losses::kOneVmm : Losses::kNone;
  }

  void restart_host() {
    api_.reset();
    host_.reboot(random_());
    restart_node();
  }

  // A start has durable steps too. Returns whether the host crashed at one.
  bool restart_node() {
    lock_home(node_.home(), 0);
    bool crashed = false;
    for (bool is_up = false; !is_up;) {
      int64_t* step = random_() % 4 > 0 ? nullptr : &arm("recover");
      const Result started = node_.run({"up"});
      const auto strike = step == nullptr ? std::nullopt : disarm(*step);
      INFO(started.err << (started.code == 0 || strike ? "" : read_file(log_path(node_.home()))));
      REQUIRE((strike || started.code == 0));
      is_up = !strike;
      if (strike && strike->fault == Fault::kHostCrash) {
        host_.reboot(random_());
        crashed = true;
      } else if (strike) {
        failure_of([&] { node_.kill(SIGKILL); });
      }
      if (!is_up) {
        lock_home(node_.home(), 0);
      }
    }
    api_.emplace(node_);
    return crashed;
  }

  // Applies what the node says has happened, if the operation or the fault allows it. Returns how many of the
  // events are those that the operation promises.
  size_t follow_events(const Operation& operation, Losses losses) {
    wait_until_states_are_current();
    size_t promised = 0;
    for (const auto& event : api_->events_after(cursor_)) {
      const std::string subject = event->getSubject();
      const auto details = event->getDetails();
      const VmState state = details.isVm() ? ignoring_hold(details.getVm().getState()) : VmState{};
      INFO(subject << " " << enum_name(event->getKind()) << " " << enum_name(state));
      if (event->getKind() != Kind::VM_CHANGED_STATE) {
        REQUIRE((operation.kind == event->getKind()));
        ++promised;
      }
      switch (event->getKind()) {
        case Kind::VM_CREATED:
        case Kind::VM_ROLLED_BACK:
          model_.vms[subject] = {state, operation.content};
          break;
        case Kind::VM_CHANGED_STATE:
          change_state(model_.vms.at(subject), state,
                       losses != Losses::kNone || (operation.name == "stop" && subject == operation.vm));
          break;
        case Kind::SNAPSHOT_CREATED:
          model_.snapshots[subject] = operation.content;
          break;
        default:
          REQUIRE(model_.vms.erase(subject) + model_.snapshots.erase(subject) == 1);
      }
    }
    return promised;
  }

  static void change_state(ModelVm& vm, VmState state, bool may_lose_power) {
    if (is_off(state) && vm.state != VmState::STARTING) {
      REQUIRE(may_lose_power);
      REQUIRE(vm.state != VmState::SUSPENDED);
      vm.content.lose_power();
    } else if (state == VmState::SUSPENDED) {
      vm.content.flush();
    }
    vm.state = state;
  }

  std::vector<Message<api::VmInfo>> list_vms() {
    const auto page = api_->client.call(api_->client.tenant().listVmsRequest());
    const auto vms = items_of(page.getVms());
    return {vms.begin(), vms.end()};
  }

  void wait_until_states_are_current() {
    eventually("no VM was said to be held, or to run without a VMM", [&] {
      return std::ranges::all_of(list_vms(), [&](const auto& vm) {
        if (vm->getState() == VmState::HELD) {
          return false;
        }
        return vm->getState() != VmState::RUNNING ||
               failure_of([&] { FreestandingVm(api_->client, vm->getId()).type(""); }).message.empty();
      });
    });
  }

  void compare_lists() {
    const auto vms = list_vms();
    REQUIRE(vms.size() == model_.vms.size());
    for (const auto& vm : vms) {
      const VmState state = model_.vms.at(vm->getId()).state;
      INFO(vm->getId().cStr() << " " << enum_name(state));
      REQUIRE(ignoring_hold(vm->getState()) == state);
      REQUIRE((state == VmState::RUNNING || state == VmState::SUSPENDED || is_off(state)));
    }
    const auto page = api_->client.call(api_->client.tenant().listSnapshotsRequest());
    REQUIRE(page.getSnapshots().size() == model_.snapshots.size());
  }

  void observe(const std::string& id, Content& content) {
    const std::string answer = FreestandingVm(api_->client, id).ask('s');
    const uint64_t cells = std::stoull(answer.substr(answer.find(' ')));
    if (!content.observe(cells)) {
      FAIL(id << " says " << std::hex << cells << "\n" << node_.run({"fsck"}).out);
    }
  }

  void verify_all() {
    Client& client = api_->client;
    for (auto& [id, vm] : model_.vms) {
      client.call(client.vm(id).startRequest());
      observe(id, vm.content);
    }
    for (auto& [id, content] : model_.snapshots) {
      observe(node_.create({"--snapshot", id}), content);
    }
    const Result checked = node_.run({"fsck"});
    INFO(checked.out);
    REQUIRE(checked.code == 0);
  }

  void remove_all() {
    node_.remove_all_vms();
    node_.remove_all_snapshots();
    api_.reset();
    eventually("only the node was left", [&] { return host_.has_only_node_and_spare(); });
    // A file whose removal met a fault waits for the next start.
    node_.ramet({"down"});
    node_.up();
    CHECK(node_.count_files("files") == empty_files_);
    CHECK(node_.count_files("run") == 0);
    const auto report = nlohmann::json::parse(node_.ramet({"fsck", "--json"}));
    CHECK(report["layers"] == 1);  // The template's memory.
  }

  std::mt19937_64 random_;
  TestNode node_;
  FaultyHost host_;
  std::optional<Api> api_;
  Model model_;
  std::string cursor_;
  static inline std::map<std::pair<std::string, Fault>, int64_t> next_step_;
  int faults_ = 0;
  std::string history_;
  size_t empty_files_ = 0;
};

void run_trials(uint64_t first_seed, int trials, int faults_each) {
  if (!has_kvm_or_skips()) {
    return;
  }
  for (uint64_t seed = first_seed; seed < first_seed + trials; ++seed) {
    CAPTURE(seed);
    Trial(seed).run(faults_each);
  }
}

TEST_CASE("No acknowledged operation is lost to 300 faults", "[crash]") {
  run_trials(1, 3, 100);
}

TEST_CASE("No acknowledged operation is lost to 5,000 faults", "[crash][slow][first-half]") {
  run_trials(100, 25, 200);
}

TEST_CASE("No acknowledged operation is lost to 5,000 more faults", "[crash][slow][second-half]") {
  run_trials(200, 25, 200);
}

}  // namespace
}  // namespace ramet::testing
