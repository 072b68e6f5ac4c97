// The node's side of commands, files and port streams, against a guest that answers anything.

#include <sys/socket.h>

#include "made_up.h"
#include "ramet/actors/guest/files.h"
#include "ramet/actors/guest/ports.h"
#include "ramet/actors/guest/process.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet::fuzz {
namespace {

using Call = capnp::CallContext<capnp::DynamicStruct, capnp::DynamicStruct>;

// Implements any interface, with made-up results and errors. It falls silent when the input is used up.
class Liar final : public capnp::DynamicCapability::Server {
 public:
  Liar(capnp::InterfaceSchema schema, Input& input) : Server(schema), input_(input) {}

  kj::Promise<void> call(capnp::InterfaceSchema::Method /*method*/, Call context) override {
    allow_cancellation(context);
    if (input_.empty()) {
      return kj::NEVER_DONE;
    }
    if (input_.take() >= 240) {
      fail(static_cast<ErrorCode>(input_.take() % 20), view(input_.take_some()));
    }
    make_up(input_, context.getResults(), [this](capnp::InterfaceSchema schema) {
      return capnp::DynamicCapability::Client(kj::heap<Liar>(schema, input_));
    });
    return kj::READY_NOW;
  }

 private:
  Input& input_;
};

// Honest about its greeting and about the streams of a file worker, behind which is another liar.
class WorkerHost final : public agent::Agent::Server {
 public:
  explicit WorkerHost(Input& input) {
    auto pipe = kj::newTwoWayPipe();
    ours_ = kj::mv(pipe.ends[0]);
    worker_ = Connection::plain(kj::mv(pipe.ends[1]),
                                capnp::Capability::Client(capnp::DynamicCapability::Client(
                                    kj::heap<Liar>(capnp::Schema::from<agent::FileWorker>(), input))));
  }

 private:
  kj::Promise<void> hello(HelloContext context) override {
    context.getResults().setVersion(agent::PROTOCOL_VERSION);
    return kj::READY_NOW;
  }

  kj::Promise<void> setClock(SetClockContext /*context*/) override { return kj::READY_NOW; }
  kj::Promise<void> takeOver(TakeOverContext /*context*/) override { return kj::READY_NOW; }
  kj::Promise<void> start(StartContext /*context*/) override { return kj::READY_NOW; }

  kj::Promise<void> wait(WaitContext context) override {
    allow_cancellation(context);
    return kj::NEVER_DONE;
  }

  kj::Promise<void> write(WriteContext context) override {
    allow_cancellation(context);
    return ours_->write(context.getParams().getData().begin(), context.getParams().getData().size());
  }

  kj::Promise<void> read(ReadContext context) override {
    allow_cancellation(context);
    if (context.getParams().getStream() != agent::Agent::Stream::OUT) {
      return kj::READY_NOW;
    }
    return ours_->tryRead(buffer_.data(), 1, buffer_.size()).then([this, context](size_t size) mutable {
      context.getResults().setOffset(context.getParams().getOffset());
      context.getResults().setData(kj::arrayPtr(buffer_.data(), size));
    });
  }

  kj::Own<kj::AsyncIoStream> ours_;
  kj::Own<Connection> worker_;
  std::array<uint8_t, 4096> buffer_{};
};

enum class Guest { kLiar, kWorkerHost, kNoise };

class Vmm final : public control::Vmm::Server {
 public:
  Vmm(kj::AsyncIoContext& io, Input& input, Guest guest) : io_(io), input_(input), guest_(guest) {}

 private:
  kj::Promise<void> connect(ConnectContext context) override {
    File socket = take_file(context.getParams().getSocket());
    if (guest_ == Guest::kNoise || context.getParams().getPort() == agent::STREAM_PORT) {
      const Bytes noise = input_.take_some();
      ::send(socket.get(), noise.data(), noise.size(), 0);
      sockets_.push_back(std::move(socket));
      return kj::READY_NOW;
    }
    capnp::Capability::Client agent = kj::heap<WorkerHost>(input_);
    if (guest_ == Guest::kLiar) {
      agent = capnp::DynamicCapability::Client(kj::heap<Liar>(capnp::Schema::from<agent::Agent>(), input_));
    }
    connections_.push_back(
        Connection::plain(wrap_socket(*io_.lowLevelProvider, std::move(socket)), kj::mv(agent)));
    return kj::READY_NOW;
  }

  kj::AsyncIoContext& io_;
  Input& input_;
  Guest guest_;
  std::vector<File> sockets_;
  std::vector<kj::Own<Connection>> connections_;
};

class Discard final : public api::ByteSink::Server {
  kj::Promise<void> write(WriteContext /*context*/) override { return kj::READY_NOW; }
  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }
};

api::ByteSink::Client discard() {
  return kj::heap<Discard>();
}

kj::Promise<void> until_exit(kj::Promise<GuestProcess> starting) {
  return starting.then([](GuestProcess started) { return done(started.process.waitRequest().send()); });
}

template <typename Request>
auto about_file(Request request) {
  request.setPath("file");
  return request;
}

kj::Promise<void> use_guest(uint8_t choice, AgentLink& agent, api::Files::Client& files) {
  static const auto command = Message<api::Command>::build([](auto root) { root.setArgv({"true"}); });
  switch (choice % 9) {
    case 0:
      return until_exit(start_guest_process(agent, *command, discard(), discard()));
    case 1:
      return until_exit(attach_guest_process(agent, CommandId(std::string("cmd-a")), discard(), discard()));
    case 2:
      return done(list_guest_commands(agent));
    case 3:
      return open_guest_port(agent, 80, discard()).then([](GuestPort port) {
        return done(port.stream.waitRequest().send());
      });
    case 4:
      return about_file(files.listRequest()).send().then([](auto page) {
        for (const auto entry : page.getEntries()) {
          require(view(entry.getName()).find('/') == std::string::npos && entry.getName() != "..",
                  "a name is bare");
        }
      });
    case 5:
      return done(about_file(files.watchRequest()).send().getWatch().nextRequest().send());
    case 6:
      return done(about_file(files.writeRequest()).send().getContent().endRequest().send());
    case 7:
      return done(about_file(files.statRequest()).send());
    default:
      auto request = about_file(files.readRequest());
      request.setContent(discard());
      return done(request.send());
  }
}

// The guest must not make a caller believe that its token is bad, its VM gone or its store damaged.
void require_guest_is_blamed(const kj::Exception& exception) {
  const Failure failure = to_failure(exception);
  for (const ErrorCode code : {ErrorCode::UNAUTHENTICATED, ErrorCode::CORRUPT, ErrorCode::INTERNAL}) {
    require(failure.code != code, failure.message);
  }
}

}  // namespace

void fuzz_agent(Input& input) {
  static auto* const io = new kj::AsyncIoContext(kj::setupAsyncIo());
  auto agent = kj::refcounted<AgentLink>(*io, Deadlines(), true);
  agent->bind(
      kj::heap<Vmm>(*io, input, input.pick(std::array{Guest::kLiar, Guest::kWorkerHost, Guest::kNoise})));
  {
    auto files = serve_guest_files([&](auto use) { return use(*agent); }, "");
    for (int turn = 0; turn < 4 && !input.empty(); ++turn) {
      const auto used = use_guest(input.take(), *agent, files).eagerlyEvaluate(require_guest_is_blamed);
      io->waitScope.poll();
    }
  }
  agent->close({ErrorCode::WRONG_STATE, "the VM is gone"});
  io->waitScope.poll();
}

}  // namespace ramet::fuzz
