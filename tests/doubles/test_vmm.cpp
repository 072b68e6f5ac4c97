// Stands in for ramet-vmm. It speaks the real control protocol and serves the real agent, whose commands run
// on this host. A machine is nothing but its top layer, and a fork is a new process.
//
// Files in RAMET_HOME make it misbehave:
//   fail-spawn   holds N: each keeper's Nth spawn fails
//   lacks-cpu    holds the last words of a check of the CPU
//   fail-store   keepers can't write
//   hold-store   keepers wait with writing for as long as it is there
//   hold-cut     a cut takes effect and creates cut-held, and its answer waits for as long as this is there
//   stay-on      a guest that is asked to shut down doesn't, and writes "asked" there
//   hostile-files  file workers are tests/doubles/hostile_files.cpp
//
// So do words on its console: "write" dirties a page of the disk and "fill" 8 MiB, "work", "read" and "talk"
// keep the CPU, the disk or the network busy until "rest", "hang up" breaks the agent's connections, "port"
// writes to caller-port where its callers connect, and "off" powers off.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>

#include "ramet/schema/error.h"
#include "ramet/schema/machine.capnp.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/storage/layers/launch.h"
#include "ramet/storage/layers/layer.h"
#include "ramet/vmm/guest/file_worker.h"
#include "ramet/vmm/guest/port_streams.h"

namespace ramet::testing {
namespace {

fs::path fault(const char* name) {
  return fs::path(std::getenv("RAMET_HOME")) / name;
}

fs::path beside_this_program(const char* name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

kj::Promise<void> while_present(kj::Timer& timer, const char* name) {
  if (!fs::exists(fault(name))) {
    return kj::READY_NOW;
  }
  return timer.afterDelay(5 * kj::MILLISECONDS).then([&timer, name] { return while_present(timer, name); });
}

[[noreturn]] void power_off() {
  File(STDERR_FILENO).write_at(0, bytes_of(view(control::POWERED_OFF.get())));
  ::_exit(0);
}

// Runs this program again, as an orphan, with descriptors for its role, its standard error and its top layer.
void start_role(const char* role, const File& socket, const File& last_words, const char* top_name,
                const File& top) {
  const std::string socket_number = std::to_string(socket.get());
  const std::string top_number = std::to_string(top.get());
  const pid_t middle = check(::fork(), "fork");
  if (middle == 0) {
    if (::fork() == 0 && ::dup2(last_words.get(), STDERR_FILENO) >= 0 &&
        ::fcntl(socket.get(), F_SETFD, 0) >= 0 && (!top || ::fcntl(top.get(), F_SETFD, 0) >= 0)) {
      ::execl("/proc/self/exe", "ramet-test-vmm", role, socket_number.c_str(), top_name, top_number.c_str(),
              nullptr);
    }
    ::_exit(0);
  }
  ::waitpid(middle, nullptr, 0);
}

class IdleSystem final : public guest::System {
  void set_clock(int64_t /*unix_nanos*/) override {}
  void slew_clock(int64_t /*nanos*/) override {}
  void reseed(Bytes /*entropy*/) override {}
  void rename(const std::string& /*name*/) override {}
  void complete_identity(const std::string& /*name*/) override {}
  void settle() override {}
  void power_off() override {
    if (!fs::exists(fault("stay-on"))) {
      testing::power_off();
    }
    std::ofstream(fault("stay-on")) << "asked";
  }

  std::vector<std::string> file_worker() override {
    if (fs::exists(fault("hostile-files"))) {
      return {beside_this_program("ramet-hostile-files")};
    }
    return {beside_this_program("ramet-agent"), guest::kFileWorkerFlag};
  }

  std::vector<std::string> ssh_server() override { return {"/bin/cat"}; }
};

class Keeper final : public control::Keeper::Server {
 public:
  explicit Keeper(kj::Timer& timer) : timer_(timer) {}

 private:
  kj::Promise<void> hello(HelloContext context) override {
    context.getResults().setWitness(offer_witness());
    return kj::READY_NOW;
  }

  kj::Promise<void> spawn(SpawnContext context) override {
    int failing = 0;
    std::ifstream(fault("fail-spawn")) >> failing;
    if (++spawns_ == failing) {
      fail(ErrorCode::NO_CAPACITY, "the test's keeper refuses");
    }
    const auto params = context.getParams();
    start_role("vm", take_file(params.getListener()), take_file(params.getLastWords()),
               params.getTopLayer().getId().cStr(), take_file(params.getTopLayer().getFile()));
    return kj::READY_NOW;
  }

  kj::Promise<void> store(StoreContext context) override {
    if (fs::exists(fault("fail-store"))) {
      fail(ErrorCode::NO_CAPACITY, "the test's disk is full");
    }
    return while_present(timer_, "hold-store").then([context]() mutable {
      auto layer = storage::Layer::create("memory", take_file(context.getParams().getOutput().getFile()));
      layer.write(0, std::vector<uint8_t>(kPageBytes, 1));
      layer.seal_and_sync();
    });
  }

  kj::Timer& timer_;
  int spawns_ = 0;
};

class Vmm final : public control::Vmm::Server {
 public:
  Vmm(kj::AsyncIoContext& io, storage::Layer top)
      : io_(io),
        callers_(io, 0),
        agent_(kj::heap<guest::Service>(io, system_, callers_, "")),
        top_(std::move(top)) {}

  [[nodiscard]] bool is_kept() const { return kept_; }

 private:
  kj::Promise<void> hello(HelloContext context) override {
    auto results = context.getResults();
    results.setVersion(control::PROTOCOL_VERSION);
    results.setWitness(offer_witness());
    results.setTopLayer(top_.name());
    return kj::READY_NOW;
  }

  kj::Promise<void> keep(KeepContext /*context*/) override {
    kept_ = true;
    return kj::READY_NOW;
  }

  kj::Promise<void> connect(ConnectContext context) override {
    if (context.getParams().getPort() == agent::STREAM_PORT) {
      open_streams_.add(streams_.serve(take_file(context.getParams().getSocket())));
      return kj::READY_NOW;
    }
    if (context.getParams().getPort() == agent::CALLER_PORT) {
      open_streams_.add(callers_.join_next(take_file(context.getParams().getSocket())));
      return kj::READY_NOW;
    }
    auto stream = wrap_socket(*io_.lowLevelProvider, take_file(context.getParams().getSocket()));
    agent_connections_.push_back(Connection::plain(kj::mv(stream), capnp::Capability::Client(agent_)));
    return kj::READY_NOW;
  }

  kj::Promise<void> cut(CutContext context) override {
    start_role("keeper", take_file(context.getParams().getKeeperSocket()), File::open("/dev/null", O_WRONLY),
               "", {});
    if (top_.extents().size() > 0) {
      top_.seal_and_sync();
      const auto next = context.getParams().getNextLayer();
      top_ = storage::Layer::create(next.getId(), take_file(next.getFile()));
    }
    context.getResults().setPauseNanos(1000);
    context.getResults().setMachine(data_of(Message<saved::Machine>().bytes()));
    context.getResults().setTopLayer(top_.name());
    if (fs::exists(fault("hold-cut"))) {
      std::ofstream{fault("cut-held")};
    }
    allow_cancellation(context);
    return while_present(io_.provider->getTimer(), "hold-cut");
  }

  kj::Promise<void> resume(ResumeContext /*context*/) override { return kj::READY_NOW; }

  kj::Promise<void> hold(HoldContext /*context*/) override { return kj::READY_NOW; }
  kj::Promise<void> release(ReleaseContext /*context*/) override { return kj::READY_NOW; }
  kj::Promise<void> replaceLayers(ReplaceLayersContext /*context*/) override { return kj::READY_NOW; }
  kj::Promise<void> setNetwork(SetNetworkContext /*context*/) override { return kj::READY_NOW; }
  kj::Promise<void> powerOff(PowerOffContext /*context*/) override { power_off(); }

  kj::Promise<void> measure(MeasureContext context) override {
    work_done_[work_] += 60'000'000'000;
    context.getResults().setCpuNanos(work_done_["work"]);
    context.getResults().setDiskBytes(work_done_["read"]);
    context.getResults().setNetworkBytes(work_done_["talk"]);
    return kj::READY_NOW;
  }

  kj::Promise<void> writeConsole(WriteConsoleContext context) override {
    const std::string_view word = view(bytes_of(context.getParams().getData()));
    if (word == "write" || word == "fill") {
      top_.write(0, std::vector<uint8_t>(word == "fill" ? 8 * kMiB : kPageBytes, 1));
      top_.flush();
    } else if (word == "work" || word == "read" || word == "talk" || word == "rest") {
      work_ = word;
    } else if (word == "hang up") {
      agent_connections_.clear();
    } else if (word == "port") {
      std::ofstream(fault("caller-port")) << callers_.port();
    } else if (word == "off") {
      power_off();
    }
    return kj::READY_NOW;
  }

  kj::AsyncIoContext& io_;
  IdleSystem system_;
  guest::Callers callers_;
  capnp::Capability::Client agent_;
  guest::PortStreams streams_{io_, system_, ""};
  kj::TaskSet open_streams_{ignore_failures()};
  std::vector<kj::Own<Connection>> agent_connections_;
  storage::Layer top_;
  std::string work_ = "rest";
  std::map<std::string, uint64_t> work_done_;
  bool kept_ = false;
};

void serve_vm(kj::AsyncIoContext& io, File socket, storage::Layer top) {
  auto listener = io.lowLevelProvider->wrapListenSocketFd(kj::AutoCloseFd(socket.release()));
  auto server = kj::heap<Vmm>(io, std::move(top));
  const Vmm& vmm = *server;
  capnp::Capability::Client offer = kj::mv(server);
  do {
    auto stream = listener->accept().wait(io.waitScope).downcast<kj::AsyncCapabilityStream>();
    auto connection = Connection::with_descriptors(kj::mv(stream), capnp::Capability::Client(offer));
    connection->when_closed().wait(io.waitScope);
  } while (vmm.is_kept());
}

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1) {
    const std::string input = File::duplicate(STDIN_FILENO).read_all();
    const auto preparation = Message<control::Preparation>::parse(bytes_of(std::string_view(input)));
    if (!preparation->isLauncher()) {
      const std::string words =
          fs::exists(fault("lacks-cpu")) ? read_file(fault("lacks-cpu")) : control::CAN_RUN.get().cStr();
      File(STDERR_FILENO).write_at(0, bytes_of(std::string_view(words)));
      ::_exit(0);
    }
    ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    ::prctl(PR_SET_NAME, "ramet-spare");
    if (auto incoming = IncomingLaunch::await(File(preparation->getLauncher()))) {
      const control::Launch::Reader launch = **incoming;
      start_role("vm", incoming->take(launch.getListener()), incoming->take(launch.getLastWords()),
                 launch.getTopLayer().getId().cStr(), incoming->take(launch.getTopLayer().getDescriptor()));
    }
    return;
  }
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  auto io = kj::setupAsyncIo();
  File socket(std::stoi(arguments[2]));
  if (arguments[1] == "vm") {
    serve_vm(io, std::move(socket), storage::Layer::create(arguments[3], File(std::stoi(arguments[4]))));
    return;
  }
  auto connection =
      Connection::with_descriptors(wrap_socket(*io.lowLevelProvider, std::move(socket)),
                                   capnp::Capability::Client(kj::heap<Keeper>(io.provider->getTimer())));
  connection->when_closed().wait(io.waitScope);
}

}  // namespace
}  // namespace ramet::testing

int main(int argc, char** argv) {
  ramet::testing::run({argv, argv + argc});
}
