#include "ramet/actors/guest/process.h"

#include <capnp/dynamic.h>

#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

using Agent = AgentLink::Agent;
using Stream = agent::Agent::Stream;
using Exit = Message<api::Exit>;

using Role = agent::Agent::Role;
using Chunk = capnp::Response<agent::Agent::ReadResults>;

constexpr uint32_t kFirstVersionThatFeeds = 5;

kj::Promise<Message<api::CommandInfo>> find_command(AgentLink& agent, const CommandId& id) {
  return list_guest_commands(agent).then([id](const Message<msg::Commands>& listed) {
    for (const auto info : listed->getCommands()) {
      if (view(info.getId()) == id.str()) {
        return Message<api::CommandInfo>(info);
      }
    }
    fail(ErrorCode::NOT_FOUND, "there is no command '", id, "' in this VM");
  });
}

kj::Promise<void> send_signal(AgentLink& link, const CommandId& id, uint8_t number) {
  return link.call_once([id, number](Agent& agent) {
    auto request = agent.signalRequest();
    request.setId(id.str());
    request.setNumber(number);
    return done(request.send());
  });
}

kj::Promise<void> feed(AgentLink& link, const CommandId& id, Bytes data) {
  const Bytes chunk = data.first(std::min<size_t>(data.size(), agent::MAX_CHUNK_BYTES));
  auto fed = link.call_once([id, chunk](Agent& agent) {
    auto request = agent.feedRequest();
    request.setId(id.str());
    request.setData(data_of(chunk));
    return done(request.send());
  });
  return fed.then([&link, id, rest = data.subspan(chunk.size())] {
    return rest.empty() ? kj::READY_NOW : feed(link, id, rest);
  });
}

// What the process and its standard input share.
class Session : public kj::Refcounted {
 public:
  Session(kj::Own<AgentLink> agent, CommandId id, Role role = Role::ATTACHED)
      : agent_(kj::mv(agent)), id_(std::move(id)), role_(role) {
    agent_->follow(id_);
    if (role != Role::FILE_WORKER) {
      use_ = agent_->use();
    }
  }

  [[nodiscard]] const CommandId& id() const { return id_; }
  [[nodiscard]] uint32_t pid() const { return pid_; }
  [[nodiscard]] const Message<api::CommandInfo>& info() const { return info_; }
  [[nodiscard]] uint64_t lost_bytes() const { return lost_bytes_; }

  // From now on, forget() leaves the command running.
  void disown() { owns_command_ = false; }

  kj::Promise<void> start(const Message<api::Command>& command) {
    timeout_millis_ = command->getTimeoutMillis();
    owns_command_ = true;
    const auto first_instance = std::make_shared<std::optional<uint64_t>>();
    return within_boot("the guest did not start the command", agent_->call([=, this](Agent& agent) {
      // A new agent would not know that this ran once, so it is only asked whether it knows the command.
      if (*first_instance && **first_instance != agent_->instance()) {
        return send_input(agent, 0, {});
      }
      *first_instance = agent_->instance();
      auto request = about_command(agent.startRequest());
      request.setCommand(*command);
      request.setRole(role_);
      auto started = request.send().then([this, outlives = command->getOutlivesClient()](auto response) {
        pid_ = response.getPid();
        owns_command_ = !outlives;
      });
      if (role_ != Role::DETACHED) {
        // A wait with a deadline comes later: a relay would time this one from now, and then its repeat.
        ahead_ = {send_read(agent, Stream::OUT, 0), send_read(agent, Stream::ERR, 0),
                  timeout_millis_ == 0 ? std::optional(send_wait(agent)) : std::nullopt};
      }
      return started;
    }));
  }

  kj::Promise<void> attach() {
    auto known = find_command(*agent_, id_).then([this](const Message<api::CommandInfo>& info) {
      info_ = info;
      return agent_->call(
          [this](Agent& agent) { return about_command(agent.attachRequest()).send().dropPipeline(); });
    });
    return within_boot("the guest's agent did not answer", known.then([this](auto offsets) {
      first_output_offset_ = offsets.getOutOffset();
      first_error_offset_ = offsets.getErrOffset();
      input_offset_ = offsets.getInOffset();
      lost_bytes_ = offsets.getLostBytes();
    }));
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
    parts.add(pump(Stream::OUT, kj::mv(output), first_output_offset_).catch_(kj::cp(report)));
    parts.add(pump(Stream::ERR, kj::mv(errors), first_error_offset_).catch_(kj::cp(report)));
    parts.add(wait().then([exit](const Exit& ended) { *exit = ended; }).catch_(kj::cp(report)));
    return kj::joinPromises(parts.finish())
        .then([this, exit] {
          owns_command_ = true;
          return *exit;
        })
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
    return unless_over(
        agent_->call([this](Agent& agent) { return done(about_command(agent.closeInputRequest()).send()); }));
  }

  kj::Promise<void> signal(uint8_t number) { return unless_over(send_signal(*agent_, id_, number)); }

  kj::Promise<void> resize(const Message<api::TerminalSize>& size) {
    return unless_over(agent_->call([this, size](Agent& agent) {
      auto request = about_command(agent.resizeRequest());
      request.setSize(*size);
      return done(request.send());
    }));
  }

  // Kills the command, if it still runs and is this session's own. Otherwise detaches it.
  void forget() {
    if (std::exchange(forgotten_, true)) {
      return;
    }
    use_ = nullptr;
    ahead_ = {};
    agent_->unfollow(id_, [id = id_, own = owns_command_](Agent& agent) {
      const auto send = [&id](auto request) {
        request.setId(id.str());
        return done(request.send());
      };
      return own ? send(agent.forgetRequest()) : send(agent.detachRequest());
    });
  }

 private:
  template <typename Request>
  [[nodiscard]] Request about_command(Request request) const {
    request.setId(id_.str());
    return request;
  }

  // The guest may be rebooting.
  kj::Promise<void> within_boot(const char* what, kj::Promise<void> call) {
    return agent_->within(agent_->deadlines().boot + agent_->deadlines().answer, what, kj::mv(call));
  }

  kj::Promise<void> send_input(Agent& agent, uint64_t offset, Bytes data) const {
    auto request = about_command(agent.writeRequest());
    request.setOffset(offset);
    request.setData(data_of(data));
    return done(request.send());
  }

  kj::Promise<Chunk> send_read(Agent& agent, Stream stream, uint64_t offset) const {
    auto request = about_command(agent.readRequest());
    request.setStream(stream);
    request.setOffset(offset);
    return request.send().dropPipeline();
  }

  kj::Promise<Exit> send_wait(Agent& agent) const {
    return about_command(agent.waitRequest()).send().then([](auto response) {
      return Exit(response.getExit());
    });
  }

  // Takes the answer to the same call, if that was sent `ahead` and gets one.
  template <typename Value, typename Send>
  kj::Promise<Value> call_unless_sent(std::optional<kj::Promise<Value>>& ahead, Send send) {
    auto sent = std::exchange(ahead, std::nullopt);
    if (!sent) {
      return agent_->call(send);
    }
    return sent->then([](Value&& answer) { return kj::Promise<Value>(kj::mv(answer)); },
                      [this, send](kj::Exception&& /*failure*/) { return agent_->call(send); });
  }

  kj::Promise<void> pump(Stream stream, OptionalSink sink, uint64_t offset) {
    auto read = call_unless_sent(stream == Stream::OUT ? ahead_.output : ahead_.errors,
                                 [=, this](Agent& agent) { return send_read(agent, stream, offset); });
    return read.then([this, stream, sink = kj::mv(sink), offset](auto chunk) mutable -> kj::Promise<void> {
      // Each read of a field counts against the message's limit.
      const auto data = chunk.getData();
      if (data.size() == 0) {
        return sink ? end_sink(*sink) : kj::READY_NOW;
      }
      if (chunk.getOffset() != offset || data.size() > agent::MAX_CHUNK_BYTES) {
        fail(ErrorCode::GUEST_FAILED, "the guest's agent sent output that was not asked for");
      }
      kj::Promise<void> delivered = sink ? deliver(*sink, data) : kj::READY_NOW;
      return delivered.then([this, stream, sink = kj::mv(sink), next = offset + data.size()]() mutable {
        return pump(stream, kj::mv(sink), next);
      });
    });
  }

  // The next read makes the agent drop this output. If the command outlives its client, that must wait for
  // the client's answer, and not just for room in the stream.
  kj::Promise<void> deliver(api::ByteSink::Client& sink, capnp::Data::Reader data) const {
    const capnp::MessageSize size{data.size() / sizeof(capnp::word) + 4, 0};
    if (owns_command_) {
      auto request = sink.writeRequest(size);
      request.setData(data);
      return request.send();
    }
    auto request = capnp::DynamicCapability::Client(kj::cp(sink)).newRequest("write", size);
    request.set("data", data);
    return done(request.send());
  }

  kj::Promise<Exit> wait() {
    auto waited = call_unless_sent(ahead_.exit, [this](Agent& agent) { return send_wait(agent); });
    if (timeout_millis_ == 0 || timeout_millis_ > agent::MAX_TIMEOUT_MILLIS) {
      return waited;
    }
    // The agent keeps the time, unless the guest hangs.
    return agent_->within(std::chrono::milliseconds(timeout_millis_) + agent_->deadlines().answer,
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

  // What follow() will ask first goes along with the start, so that a short command takes one round trip.
  struct Ahead {
    std::optional<kj::Promise<Chunk>> output;
    std::optional<kj::Promise<Chunk>> errors;
    std::optional<kj::Promise<Exit>> exit;
  };

  kj::Own<AgentLink> agent_;
  CommandId id_;
  Role role_;
  Ahead ahead_;
  kj::Own<AgentLink::Use> use_;
  Message<api::CommandInfo> info_;
  uint32_t pid_ = 0;
  uint64_t lost_bytes_ = 0;
  uint64_t timeout_millis_ = 0;
  uint64_t first_output_offset_ = 0;
  uint64_t first_error_offset_ = 0;
  uint64_t input_offset_ = 0;
  bool owns_command_ = false;
  bool forgotten_ = false;
};

class ProcessServer final : public CancellableServer<api::Process> {
 public:
  explicit ProcessServer(kj::Own<Session> session) : session_(kj::mv(session)) {}
  ~ProcessServer() override { session_->forget(); }

  void follow(OptionalSink output, OptionalSink errors) {
    auto exit = session_->follow(kj::mv(output), kj::mv(errors));
    exit_ = exit.attach(kj::defer([this] { session_->forget(); })).fork();
  }

 private:
  kj::Promise<void> wait(WaitContext context) override {
    return exit_.addBranch().then(
        [context](const Exit& exit) mutable { context.getResults().setExit(*exit); });
  }

  kj::Promise<void> signal(SignalContext context) override {
    return session_->signal(context.getParams().getNumber());
  }

  kj::Promise<void> resize(ResizeContext context) override {
    return session_->resize(Message<api::TerminalSize>(context.getParams().getSize()));
  }

  kj::Own<Session> session_;
  kj::ForkedPromise<Exit> exit_ = nullptr;
};

class InputServer final : public CancellableServer<api::ByteSink> {
 public:
  explicit InputServer(kj::Own<Session> session) : session_(kj::mv(session)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    return session_->write(bytes_of(context.getParams().getData()));
  }

  kj::Promise<void> end(EndContext /*context*/) override { return session_->close_input(); }

  kj::Own<Session> session_;
};

kj::Promise<GuestProcess> serve(kj::Own<Session> session,
                                const std::function<kj::Promise<void>(Session&)>& begin, OptionalSink output,
                                OptionalSink errors) {
  // It exists from now on, so that a start that fails or is cancelled kills the command.
  auto process = kj::heap<ProcessServer>(kj::addRef(*session));
  auto begun = begin(*session);
  return begun.then([session = kj::mv(session), process = kj::mv(process), output = kj::mv(output),
                     errors = kj::mv(errors)]() mutable {
    process->follow(kj::mv(output), kj::mv(errors));
    return GuestProcess{session->id(),  kj::mv(process), kj::heap<InputServer>(kj::addRef(*session)),
                        session->pid(), session->info(), session->lost_bytes()};
  });
}

}  // namespace

void require_no_nul(const char* what, capnp::Text::Reader text) {
  if (view(text).find('\0') != std::string_view::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must not contain a NUL byte");
  }
}

void require_valid_command(api::Command::Reader command) {
  if (command.totalSize().wordCount * sizeof(capnp::word) > api::MAX_COMMAND_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "a command and its environment may take ",
         format_bytes(api::MAX_COMMAND_BYTES));
  }
  if (command.getNotes().size() > api::MAX_NOTES_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "a command's notes may take ", format_bytes(api::MAX_NOTES_BYTES));
  }
  if (command.getArgv().size() == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "a command needs a program");
  }
  if (!command.getStreams().isPipes() && !command.getStreams().isTerminal()) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that kind of streams");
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

kj::Promise<GuestProcess> start_guest_process(AgentLink& agent, api::Command::Reader command,
                                              OptionalSink output, OptionalSink errors, const CommandId& id) {
  return serve(
      kj::refcounted<Session>(kj::addRef(agent), id),
      [&](Session& session) { return session.start(Message<api::Command>(command)); }, kj::mv(output),
      kj::mv(errors));
}

kj::Promise<GuestProcess> attach_guest_process(AgentLink& agent, const CommandId& id, OptionalSink output,
                                               OptionalSink errors) {
  return serve(kj::refcounted<Session>(kj::addRef(agent), id), &Session::attach, kj::mv(output),
               kj::mv(errors));
}

kj::Promise<GuestProcess> start_file_worker(AgentLink& agent, const std::string& user,
                                            api::ByteSink::Client output) {
  const auto command = Message<api::Command>::build([&](auto root) { root.setUser(user); });
  return serve(
      kj::refcounted<Session>(kj::addRef(agent), CommandId::generate(), Role::FILE_WORKER),
      [&](Session& session) { return session.start(command); }, kj::mv(output), std::nullopt);
}

kj::Promise<CommandId> spawn_guest_command(AgentLink& agent, api::Command::Reader command,
                                           const CommandId& id) {
  auto session = kj::refcounted<Session>(kj::addRef(agent), id, Role::DETACHED);
  auto process = kj::heap<ProcessServer>(kj::addRef(*session));
  auto started = session->start(Message<api::Command>(command));
  return started.then([session = kj::mv(session), process = kj::mv(process)]() mutable {
    session->disown();
    session->forget();
    return session->id();
  });
}

kj::Promise<void> signal_guest_command(AgentLink& agent, const CommandId& id, uint8_t number) {
  return find_command(agent, id)
      .then([&agent, id, number](auto&& /*info*/) {
        return agent.within(agent.deadlines().answer, "the guest's agent did not answer",
                            send_signal(agent, id, number));
      })
      .attach(agent.use());
}

kj::Promise<void> send_to_guest_command(AgentLink& agent, const CommandId& id,
                                        api::CommandInput::Reader input) {
  if (input.isData()) {
    return agent.require_version(kFirstVersionThatFeeds, "input without an attachment")
        .then([&agent, id, input] { return feed(agent, id, bytes_of(input.getData())); })
        .attach(agent.use(), kj::addRef(agent));
  }
  if (!input.isEnd() && !input.isSize()) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that kind of input");
  }
  auto sent = agent.call_once([id, input](Agent& client) {
    if (input.isEnd()) {
      auto request = client.closeInputRequest();
      request.setId(id.str());
      return done(request.send());
    }
    auto request = client.resizeRequest();
    request.setId(id.str());
    request.setSize(*Message<api::TerminalSize>(input.getSize()));
    return done(request.send());
  });
  return sent.attach(agent.use(), kj::addRef(agent));
}

kj::Promise<Message<msg::Commands>> list_guest_commands(AgentLink& agent) {
  auto listed = agent.call([](Agent& client) {
    return client.listRequest().send().then([](auto response) {
      const auto told = response.getCommands();
      if (told.size() > agent::MAX_COMMANDS) {
        fail(ErrorCode::GUEST_FAILED, "it lists too many commands");
      }
      return Message<msg::Commands>::build([&](auto root) {
        auto commands = root.initCommands(told.size());
        for (unsigned index = 0; index < told.size(); ++index) {
          commands[index].setId(CommandId(told[index].getId()).str());
          commands[index].setSummary(printable(view(told[index].getSummary())));
          commands[index].setRunning(told[index].getRunning());
          commands[index].setAttached(told[index].getAttached());
          commands[index].setHasTerminal(told[index].getHasTerminal());
          commands[index].setPid(told[index].getPid());
          const auto notes = told[index].getNotes();
          commands[index].setNotes(notes.size() <= api::MAX_NOTES_BYTES ? notes : "");
        }
      });
    });
  });
  return agent.within(agent.deadlines().boot, "the guest's agent did not answer", kj::mv(listed))
      .attach(kj::addRef(agent));
}

}  // namespace ramet
