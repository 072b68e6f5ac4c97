// Ramet's actors in a CAF program, through the public headers alone.

#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include "ramet/actors/fleet.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

using namespace fleet;

struct Host {
  template <typename Reply, typename Actor, typename... Request>
  Reply ask(const Actor& actor, const Request&... request) {
    std::optional<Reply> reply;
    self->request(actor, caf::infinite, request...)
        .receive([&](const Reply& answer) { reply = answer; },
                 [](const caf::error& error) { fail(code_of(error), message_of(error)); });
    return reply.value();
  }

  api::VmState state_after(const Vm& vm, const auto& request) {
    return ask<Message<api::VmInfo>>(vm.actor, request)->getState();
  }

  Message<Ran> run(const Vm& vm, const char* script, uint64_t limit = kMiB) {
    return ask<Message<Ran>>(vm.actor, Message<Run>::build([&](auto root) {
                               root.getCommand().setArgv({"sh", "-c", script});
                               root.setInput(data_of(bytes_of(std::string_view("typed"))));
                               root.setOutputLimitBytes(limit);
                             }));
  }

  Vm get(const Fleet& fleet, const std::string& id) {
    return ask<Vm>(fleet.actor(), Message<GetVm>::build([&](auto root) { root.setId(id); }));
  }

  caf::error next_end() {
    caf::error reason;
    self->receive([&](const caf::down_msg& down) { reason = down.reason; });
    return reason;
  }

  // Until one of this kind, whose subject is returned.
  std::string next_event(api::Event::Kind kind) {
    std::string subject;
    while (subject.empty()) {
      self->receive([&](const Message<Events>& batch) {
        for (const auto event : batch->getEvents()) {
          subject = event.getKind() == kind ? event.getSubject().cStr() : subject;
        }
      });
    }
    return subject;
  }

  static Fleet opened(caf::expected<Fleet> fleet) {
    if (!fleet) {
      fail(code_of(fleet.error()), message_of(fleet.error()));
    }
    return std::move(*fleet);
  }

  caf::actor_system_config config;
  caf::actor_system system{config};
  caf::scoped_actor self{system};
};

// What a process or its thread has that a library could take over.
Words process_state() {
  Words state = {fs::current_path(), concat(spdlog::default_logger_raw(), " ", spdlog::get("ramet"))};
  for (int signal = 1; signal < SIGRTMAX; ++signal) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    // The C library has two of its own, which it doesn't tell of.
    state.push_back(concat(signal, " ", reinterpret_cast<void*>(action.sa_handler)));
  }
  for (const std::string& line : lines_of(read_file("/proc/thread-self/status"))) {
    if (line.starts_with("SigBlk") || line.starts_with("Umask")) {
      state.push_back(line);
    }
  }
  for (const std::string& line : lines_of(read_file("/proc/self/limits"))) {
    state.push_back(line);
  }
  for (char** variable = environ; *variable != nullptr; ++variable) {
    state.emplace_back(*variable);
  }
  return state;
}

size_t count_of(const char* directory) {
  return std::distance(fs::directory_iterator(directory), {});
}

TEST_CASE_METHOD(Host, "A VM's actor answers each of its messages") {
  const StandIn rig;
  const Fleet fleet = opened(Fleet::connect(system, {.home = rig.node.home()}));
  const Vm vm = ask<Vm>(fleet.actor(), Message<Create>());
  caf::scoped_actor {
    system
  } -> link_to(vm.actor);  // And ends, which leaves the VM's actor be.
  CHECK(get(fleet, vm.info->getId()).actor == vm.actor);

  const auto ran = run(vm, "cat; echo 0123456789 >&2; exit 3", 8);
  CHECK(view(bytes_of(ran->getStdout())) == "typed");
  CHECK(view(bytes_of(ran->getStderr())) == "01234567");
  CHECK(ran->getDroppedBytes() == 3);
  CHECK(ran->getExit().getCode() == 3);

  const auto forks = ask<Forks>(vm.actor, Message<Fork>::build([](auto root) { root.setCount(2); }));
  REQUIRE(forks.vms.size() == 2);
  CHECK(forks.vms[1].info->getParent() == vm.info->getId());
  CHECK(ask<Message<Page>>(fleet.actor(), Message<ListVms>())->getVms().size() == 4);

  const std::string snapshot = ask<Message<api::SnapshotInfo>>(vm.actor, Message<TakeSnapshot>())->getId();
  CHECK(state_after(vm, Message<Suspend>()) == api::VmState::SUSPENDED);
  CHECK(state_after(vm, Message<Resume>()) == api::VmState::RUNNING);
  CHECK(state_after(vm, Message<Stop>()) == api::VmState::STOPPED);
  CHECK(failure_of([&] { run(vm, "true"); }).code == ErrorCode::WRONG_STATE);
  CHECK(state_after(vm, Message<Start>()) == api::VmState::RUNNING);
  CHECK(state_after(vm, Message<Rollback>::build([&](auto root) { root.setSnapshot(snapshot); })) ==
        api::VmState::RUNNING);
  state_after(vm, Message<Update>::build([](auto root) { root.initSetLabels(1)[0].setKey("mine"); }));
  CHECK(rig.node.inspect(vm.info->getId())["labels"].contains("mine"));
  CHECK(failure_of([&] { state_after(vm, Message<Migrate>()); }).code == ErrorCode::WRONG_STATE);

  CHECK(ask<Message<Page>>(fleet.actor(), Message<ListSnapshots>())->getSnapshots().size() == 1);
  ask<Message<Done>>(fleet.actor(),
                     Message<DeleteSnapshot>::build([&](auto root) { root.setIdOrName(snapshot); }));
  CHECK(rig.node.list({"--snapshots"}).empty());
}

TEST_CASE_METHOD(Host, "A monitor learns of a VM's deletion, by whomever, and of the fleet's end") {
  const StandIn rig;
  std::optional<Fleet> fleet = opened(Fleet::connect(system, {.home = rig.node.home()}));
  const Words forks = rig.node.fork(rig.vm, 2);

  self->monitor(get(*fleet, forks[0]).actor);
  rig.node.ramet({"rm", forks[0]});
  CHECK(code_of(next_end()) == ErrorCode::NOT_FOUND);

  const Vm second = get(*fleet, forks[1]);
  self->monitor(second.actor);
  ask<Message<Done>>(second.actor, Message<Delete>());
  CHECK(message_of(next_end()) == containing("has been deleted"));
  CHECK(failure_of([&] { get(*fleet, forks[1]); }).code == ErrorCode::NOT_FOUND);

  const Vm last = get(*fleet, rig.vm);
  self->monitor(last.actor);
  auto waiting =
      self->request(last.actor, caf::infinite,
                    Message<Run>::build([](auto root) { root.getCommand().setArgv({"sleep", "1000"}); }));
  fleet.reset();
  waiting.receive([](const Message<Ran>& /*ran*/) { FAIL("it has ended by itself"); },
                  [](const caf::error& error) { CHECK(code_of(error) == ErrorCode::UNAVAILABLE); });
  CHECK(code_of(next_end()) == ErrorCode::UNAVAILABLE);
  CHECK(rig.node.state(rig.vm) == "running");
}

TEST_CASE_METHOD(Host, "A subscription misses no event while its node restarts") {
  const StandIn rig;
  const Fleet fleet = opened(Fleet::connect(system, {.home = rig.node.home()}));
  const auto subscription = ask<Subscription>(fleet.actor(), Message<Subscribe>(), caf::actor(self));
  const std::string fork = rig.node.fork(rig.vm).front();
  CHECK(next_event(api::Event::Kind::VM_CREATED) == fork);

  rig.node.kill(SIGKILL);
  CHECK(failure_of([&] { get(fleet, fork); }).code == ErrorCode::UNAVAILABLE);
  rig.node.up();
  rig.node.ramet({"rm", fork});
  CHECK(next_event(api::Event::Kind::VM_DELETED) == fork);

  self->monitor(subscription.actor);
  self->send_exit(subscription.actor, caf::exit_reason::user_shutdown);
  CHECK(next_end() == caf::exit_reason::user_shutdown);
}

TEST_CASE_METHOD(Host, "A fleet sees what its token may, and says why it can't be had") {
  const StandIn rig;
  rig.node.ramet({"tenant", "set", "acme"});
  const std::string token = rig.node.value({"token", "create", "--tenant", "acme"});
  const Fleet fleet = opened(Fleet::connect(system, {.home = rig.node.home(), .token = token}));
  CHECK(failure_of([&] { get(fleet, rig.vm); }).code == ErrorCode::NOT_FOUND);
  CHECK(failure_of([&] { ask<Message<Nodes>>(fleet.actor(), Message<ListNodes>()); }).code ==
        ErrorCode::PERMISSION_DENIED);

  const TemporaryDirectory empty;
  CHECK(code_of(Fleet::connect(system, {.home = empty.path()}).error()) == ErrorCode::UNAVAILABLE);
  CHECK(code_of(Fleet::connect(system, {.home = rig.node.home(), .token = "wrong"}).error()) ==
        ErrorCode::UNAUTHENTICATED);
  CHECK(code_of(Fleet::connect(system, {.home = rig.node.home(), .token = std::string(1, 0)}).error()) ==
        ErrorCode::UNAUTHENTICATED);
  CHECK(message_of(Fleet::spawn_node(system, {.home = rig.node.home()}).error()) ==
        containing("another node runs"));
  std::ofstream(empty / "ramet.toml") << "[defaults]\ncpus = 0";
  CHECK(message_of(Fleet::spawn_node(system, {.home = empty.path()}).error()) == containing("line 2"));
  fs::permissions(empty.path(), fs::perms::group_exec, fs::perm_options::add);
  CHECK(message_of(Fleet::spawn_node(system, {.home = empty.path()}).error()) == containing("chmod 700"));
}

TEST_CASE_METHOD(Host, "An embedded node takes nothing of its host, and leaves nothing but its VMs") {
  const TestNode node(TestNode::with_test_vmm());
  // For the tests' VMM.
  ::setenv("RAMET_HOME", node.home().c_str(), 1);
  const auto lines = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(100);
  const NodeOptions options{.home = node.home(), .log = std::make_shared<spdlog::logger>("host", lines)};
  const Words before = process_state();
  const size_t actors = system.registry().running();

  std::string id;
  {
    const Fleet fleet = opened(Fleet::spawn_node(system, options));
    id = ask<Vm>(fleet.actor(), Message<Create>()).info->getId();
    CHECK(node.list() == Words{id});
    CHECK(system.registry().running() > actors + 3);
    CHECK(process_state() == before);
  }
  CHECK(lines->last_formatted(1).at(0) == containing("the node has ended"));
  CHECK(!fs::exists(node.home() / "node.log"));
  system.registry().await_running_count_equal(actors);

  // RocksDB keeps its pool of threads, which the first node has started.
  const size_t threads = count_of("/proc/self/task");
  const size_t descriptors = count_of("/proc/self/fd");
  {
    const Fleet fleet = opened(Fleet::spawn_node(system, options));
    const Vm vm = get(fleet, id);
    CHECK(vm.info->getState() == api::VmState::RUNNING);
    CHECK(view(bytes_of(run(vm, "grep '^Sig[BI]' /proc/self/status | cut -f2 | sort -u")->getStdout())) ==
          "0000000000000000\n");
  }
  eventually("its threads and descriptors were gone", [&] {
    return count_of("/proc/self/task") <= threads && count_of("/proc/self/fd") <= descriptors;
  });
  CHECK(process_state() == before);
  ::unsetenv("RAMET_HOME");
}

TEST_CASE("A second CAF process, built outside the checkout, messages and monitors a VM's actor") {
  const TemporaryDirectory outside;
  fs::copy(RAMET_SOURCE_DIR "/tests/embedding", outside / "source");
  for (const Words& step : {Words{"cmake", "--install", RAMET_BINARY_DIR, "--prefix", outside / "usr"},
                            Words{"cmake", "-S", outside / "source", "-B", outside / "build",
                                  concat("-DCMAKE_CXX_FLAGS=", RAMET_CXX_FLAGS),
                                  "-DCMAKE_PREFIX_PATH=" + (outside / "usr").string()},
                            Words{"cmake", "--build", outside / "build"}}) {
    const Result result = Background(step).wait();
    INFO(result.out << result.err);
    REQUIRE(result.code == 0);
  }
  const StandIn rig;
  const std::string program = outside / "build/two-processes";
  const Background first({program, "publish", rig.node.home(), rig.vm});
  eventually("the actor was published", [&] { return first.output_so_far().ends_with('\n'); });

  Background second({program, "monitor", lines_of(first.output_so_far()).at(0)});
  eventually("it suspended the VM",
             [&] { return second.output_so_far().ends_with("suspended\n") || !is_alive(second.pid()); });
  CHECK(rig.node.state(rig.vm) == "suspended");
  rig.node.ramet({"rm", rig.vm});

  const Result result = second.wait();
  CHECK(result.err.empty());
  CHECK(result.out == concat("from a fork\nsuspended\nnotFound: VM ", rig.vm, " has been deleted\n"));
}

TEST_CASE_METHOD(Host, "Two nodes live in one actor system") {
  const TestNode one(TestNode::with_freestanding_guest());
  const TestNode other(TestNode::with_freestanding_guest());
  const Fleet first = opened(Fleet::spawn_node(system, {.home = one.home()}));
  const Fleet second = opened(Fleet::spawn_node(system, {.home = other.home()}));
  const auto forks = ask<Forks>(ask<Vm>(first.actor(), Message<Create>()).actor, Message<Fork>());
  CHECK(forks.pause.count() > 0);
  CHECK(failure_of([&] { get(second, forks.vms.at(0).info->getId()); }).code == ErrorCode::NOT_FOUND);
  CHECK(one.list().size() == 2);
}

}  // namespace
}  // namespace ramet::testing
