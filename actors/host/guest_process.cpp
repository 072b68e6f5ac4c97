#include "ramet/actors/host/guest_process.h"

#include "ramet/actors/host/io_thread.h"
#include "ramet/schema/id.h"

namespace ramet {
namespace {

using Agent = AgentLink::Agent;
using Stream = agent::Agent::Stream;
using Exit = Message<api::Exit>;

// What the process and its standard input share.
class Session : public kj::Refcounted {
 public:
  explicit Session(kj::Own<AgentLink> agent) : agent_(kj::mv(agent)), id_(CommandId::generate()) {}

  kj::Promise<void> start(const Message<api::Command>& command) {
    timeout_millis_ = command->getTimeoutMillis();
    // After a reboot the agent would not know that it ran this once, so the repeat only asks whether it did.
    auto started = agent_->call([this, command, attempts = std::make_shared<unsigned>()](Agent& agent) {
      if ((*attempts)++ > 0) {
        return send_input(agent, 0, {});
      }
      auto request = agent.startRequest();
      request.setId(id_.str());
      request.setCommand(*command);
      return done(request.send());
    });
    const Deadlines& deadlines = agent_->deadlines();
    return within(agent_->timer(), deadlines.boot + deadlines.answer, "the guest did not start the command",
                  kj::mv(started));
  }

  // Delivers the output, and then yields the exit.
  kj::Promise<Exit> follow(OptionalSink output, OptionalSink errors) {
    // joinPromises() would wait for the others after one has failed.
    auto failed = kj::newPromiseAndFulfiller<Exit>();
    const auto report = [&fulfiller = *failed.fulfiller](kj::Exception&& failure) -> kj::Promise<void> {
      fulfiller.reject(kj::mv(failure));
      return kj::NEVER_DONE;
    };
    auto exit = std::make_shared<Exit>();
    auto parts = kj::heapArrayBuilder<kj::Promise<void>>(3);
    parts.add(pump(Stream::OUT, kj::mv(output), 0).catch_(kj::cp(report)));
    parts.add(pump(Stream::ERR, kj::mv(errors), 0).catch_(kj::cp(report)));
    parts.add(wait().then([exit](const Exit& ended) { *exit = ended; }).catch_(kj::cp(report)));
    return kj::joinPromises(parts.finish())
        .then([exit] { return *exit; })
        .exclusiveJoin(kj::mv(failed.promise))
        .attach(kj::mv(failed.fulfiller));
  }

  // `data` must outlive the promise.
  kj::Promise<void> write(Bytes data) {
    if (data.empty() || forgotten_) {
      return kj::READY_NOW;
    }
    const Bytes chunk = data.first(std::min<size_t>(data.size(), agent::MAX_CHUNK_BYTES));
    const uint64_t offset = std::exchange(input_offset_, input_offset_ + chunk.size());
    auto sent =
        agent_->call([this, offset, chunk](Agent& agent) { return send_input(agent, offset, chunk); });
    return unless_over(kj::mv(sent)).then([this, rest = data.subspan(chunk.size())] { return write(rest); });
  }

  kj::Promise<void> close_input() {
    return unless_over(agent_->call([this](Agent& agent) {
      auto request = agent.closeInputRequest();
      request.setId(id_.str());
      return done(request.send());
    }));
  }

  kj::Promise<void> signal(uint8_t number) {
    return unless_over(agent_->call_once([this, number](Agent& agent) {
      auto request = agent.signalRequest();
      request.setId(id_.str());
      request.setNumber(number);
      return done(request.send());
    }));
  }

  // Kills the command if it still runs.
  void forget() {
    if (std::exchange(forgotten_, true)) {
      return;
    }
    agent_->tell([id = id_](Agent& agent) {
      auto request = agent.forgetRequest();
      request.setId(id.str());
      return done(request.send());
    });
  }

 private:
  kj::Promise<void> send_input(Agent& agent, uint64_t offset, Bytes data) const {
    auto request = agent.writeRequest();
    request.setId(id_.str());
    request.setOffset(offset);
    request.setData(data_of(data));
    return done(request.send());
  }

  kj::Promise<void> pump(Stream stream, OptionalSink sink, uint64_t offset) {
    auto read = agent_->call([this, stream, offset](Agent& agent) {
      auto request = agent.readRequest();
      request.setId(id_.str());
      request.setStream(stream);
      request.setOffset(offset);
      return request.send().dropPipeline();
    });
    return read.then([this, stream, sink = kj::mv(sink), offset](auto chunk) mutable -> kj::Promise<void> {
      // Each read of a field counts against the message's limit.
      const auto data = chunk.getData();
      if (data.size() == 0) {
        return sink ? done(sink->endRequest().send()) : kj::READY_NOW;
      }
      if (chunk.getOffset() != offset || data.size() > agent::MAX_CHUNK_BYTES) {
        fail(ErrorCode::GUEST_FAILED, "the guest's agent sent output that was not asked for");
      }
      kj::Promise<void> delivered = kj::READY_NOW;
      if (sink) {
        auto request = sink->writeRequest(capnp::MessageSize{data.size() / sizeof(capnp::word) + 4, 0});
        request.setData(data);
        delivered = request.send();
      }
      return delivered.then([this, stream, sink = kj::mv(sink), next = offset + data.size()]() mutable {
        return pump(stream, kj::mv(sink), next);
      });
    });
  }

  kj::Promise<Exit> wait() {
    auto waited = agent_->call([this](Agent& agent) {
      auto request = agent.waitRequest();
      request.setId(id_.str());
      return request.send().then([](auto response) { return Exit(response.getExit()); });
    });
    if (timeout_millis_ == 0 || timeout_millis_ > agent::MAX_TIMEOUT_MILLIS) {
      return waited;
    }
    // The agent keeps the time, unless the guest hangs.
    return within(agent_->timer(), std::chrono::milliseconds(timeout_millis_) + agent_->deadlines().answer,
                  "the guest hangs: it did not end a command with a timeout", kj::mv(waited));
  }

  // Input and signals for a command that has ended are no error.
  kj::Promise<void> unless_over(kj::Promise<void> call) {
    return call.catch_([this](kj::Exception&& failure) {
      if (!forgotten_) {
        kj::throwFatalException(kj::mv(failure));
      }
    });
  }

  kj::Own<AgentLink> agent_;
  CommandId id_;
  uint64_t timeout_millis_ = 0;
  uint64_t input_offset_ = 0;
  bool forgotten_ = false;
};

class ProcessServer final : public api::Process::Server {
 public:
  explicit ProcessServer(kj::Own<Session> session) : session_(kj::mv(session)) {}
  ~ProcessServer() { session_->forget(); }

  void follow(OptionalSink output, OptionalSink errors) {
    auto exit = session_->follow(kj::mv(output), kj::mv(errors));
    exit_ = exit.attach(kj::defer([this] { session_->forget(); })).fork();
  }

 private:
  kj::Promise<void> wait(WaitContext context) override {
    allow_cancellation(context);
    return exit_.addBranch().then(
        [context](const Exit& exit) mutable { context.getResults().setExit(*exit); });
  }

  kj::Promise<void> signal(SignalContext context) override {
    allow_cancellation(context);
    return session_->signal(context.getParams().getNumber());
  }

  kj::Own<Session> session_;
  kj::ForkedPromise<Exit> exit_ = nullptr;
};

class InputServer final : public api::ByteSink::Server {
 public:
  explicit InputServer(kj::Own<Session> session) : session_(kj::mv(session)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    allow_cancellation(context);
    return session_->write(bytes_of(context.getParams().getData()));
  }

  kj::Promise<void> end(EndContext context) override {
    allow_cancellation(context);
    return session_->close_input();
  }

  kj::Own<Session> session_;
};

void require_no_nul(const char* what, capnp::Text::Reader text) {
  if (view(text).find('\0') != std::string_view::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must not contain a NUL byte");
  }
}

}  // namespace

void require_valid_command(api::Command::Reader command) {
  if (command.totalSize().wordCount * sizeof(capnp::word) > api::MAX_COMMAND_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "a command and its environment may take ",
         format_bytes(api::MAX_COMMAND_BYTES));
  }
  if (command.getArgv().size() == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "a command needs a program");
  }
  for (const auto argument : command.getArgv()) {
    require_no_nul("an argument", argument);
  }
  require_no_nul("a user's name", command.getUser());
  require_no_nul("a directory", command.getDirectory());
  for (const auto variable : command.getEnvironment()) {
    const std::string_view name = view(variable.getName());
    if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string_view::npos) {
      fail(ErrorCode::INVALID_ARGUMENT, "'", printable(name),
           "' can't be the name of an environment variable");
    }
    require_no_nul("an environment variable", variable.getValue());
  }
}

kj::Promise<GuestProcess> start_guest_process(kj::Own<AgentLink> agent, api::Command::Reader command,
                                              OptionalSink output, OptionalSink errors) {
  auto session = kj::refcounted<Session>(kj::mv(agent));
  // It exists from now on, so that a start that fails or is cancelled kills the command.
  auto process = kj::heap<ProcessServer>(kj::addRef(*session));
  auto started = session->start(Message<api::Command>(command));
  return started.then([session = kj::mv(session), process = kj::mv(process), output = kj::mv(output),
                       errors = kj::mv(errors)]() mutable {
    process->follow(kj::mv(output), kj::mv(errors));
    return GuestProcess{kj::mv(process), kj::heap<InputServer>(kj::mv(session))};
  });
}

}  // namespace ramet
