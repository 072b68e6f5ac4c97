// E2B's service process.Process. A command is named by its pid in the guest, and outlives its clients.

#include "ramet/api/e2b/connect_protocol.h"

#include <csignal>
#include "ramet/api/e2b/envd.h"
#include "ramet/api/e2b/follower.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet::e2b {
namespace {

// A client that has just hung up may still be attached for a moment, as through another node.
constexpr unsigned kAttachAttempts = 20;
constexpr auto kAttachPause = 50 * kj::MILLISECONDS;

struct Selector {
  std::optional<uint32_t> pid;
  std::string tag;
};

Fields required(Fields& fields, const char* name) {
  std::optional<Fields> found = fields.object(name);
  if (!found) {
    fail(ErrorCode::INVALID_ARGUMENT, "the request lacks its ", name);
  }
  return std::move(*found);
}

Selector take_selector(Fields& request) {
  Fields fields = required(request, "process");
  const Selector selector{fields.number("pid"), fields.text("tag")};
  fields.finish();
  return selector;
}

Message<api::TerminalSize> size_in(Fields terminal) {
  Fields size = terminal.object("size").value_or(Fields(Json(), ""));
  return Message<api::TerminalSize>::build([&](auto root) {
    root.setColumns(std::min<uint32_t>(size.number("cols").value_or(root.getColumns()), UINT16_MAX));
    root.setRows(std::min<uint32_t>(size.number("rows").value_or(root.getRows()), UINT16_MAX));
  });
}

// They are only for a list, so a long script is cut short there. An agent lists a limited size in all.
std::string to_notes(Json notes) {
  constexpr size_t kMaxBytes = 4 * kKiB;
  constexpr size_t kMaxArgumentBytes = 512;
  if (to_json_text(notes).size() > kMaxBytes) {
    Json& arguments = notes["config"]["args"];
    arguments.erase(
        arguments.begin() + std::min<ptrdiff_t>(std::ssize(arguments), kMaxBytes / kMaxArgumentBytes),
        arguments.end());
    for (Json& argument : arguments) {
      argument = argument.get<std::string>().substr(0, kMaxArgumentBytes);
    }
    notes["config"].erase("envs");
  }
  return to_json_text(notes);
}

// The guest has kept them, so they may be anything.
Json parse_notes(std::string_view text) {
  try {
    Json notes = parse_json(text);
    return notes.is_object() ? notes : Json::object();
  } catch (const kj::Exception&) {
    return Json::object();
  }
}

Async<std::vector<Process>> running_processes(Session& session) {
  if (session.sandbox.info->getState() != api::VmState::RUNNING) {
    co_await session.vm.resumeRequest().send();
  }
  auto listed = co_await session.vm.listCommandsRequest().send();
  std::vector<Process> processes;
  for (const auto command : listed.getCommands()) {
    if (command.getRunning()) {
      processes.push_back({command.getId(), command.getPid(), command.getHasTerminal(),
                           parse_notes(view(command.getNotes()))});
    }
  }
  co_return processes;
}

std::shared_ptr<Follower> follower_of(const Session& session, std::optional<uint32_t> pid) {
  const auto found = session.followers.find(pid.value_or(0));
  return found == session.followers.end() ? nullptr : found->second.lock();
}

Async<Process> find_process(Session& session, Selector selector) {
  if (const auto follower = follower_of(session, selector.pid)) {
    co_return follower->process;
  }
  std::vector<Process> processes = co_await running_processes(session);
  for (Process& process : processes) {
    if (selector.pid ? process.pid == selector.pid : process.notes["tag"] == selector.tag) {
      co_return process;
    }
  }
  fail(ErrorCode::NOT_FOUND, "there is no process with the ",
       selector.pid ? concat("pid ", *selector.pid) : "tag " + printable(selector.tag));
}

Async<Json> follow(EnvdCall& call, std::shared_ptr<Follower> follower) {
  std::erase_if(call.session.followers, [](const auto& entry) { return entry.second.expired(); });
  call.session.followers[follower->process.pid] = follower;
  co_await follower->stream_to(call.exchange);
  co_return Json();
}

Async<void> send_to(Session& session, std::string id, Message<api::CommandInput> input) {
  auto request = session.vm.sendToCommandRequest();
  request.setId(id);
  request.setInput(*input);
  co_await request.send();
}

Message<api::CommandInput> data_for(const Process& process, Fields input) {
  const std::optional<std::string> typed = input.bytes("pty");
  const std::string data = typed ? *typed : input.bytes("stdin").value_or("");
  input.finish();
  if (typed.has_value() != process.has_terminal) {
    fail(ErrorCode::INVALID_ARGUMENT, "process ", process.pid,
         process.has_terminal ? " has a terminal, and no stdin" : " has no terminal");
  }
  if (!typed && process.notes.value("stdin", Json()) == false) {
    fail(ErrorCode::WRONG_STATE, "process ", process.pid, " was started without stdin");
  }
  return Message<api::CommandInput>::build(
      [&](auto root) { root.setData(data_of(bytes_of(std::string_view(data)))); });
}

struct Start {
  explicit Start(Fields& request) {
    Fields config = required(request, "process");
    argv = config.texts("args");
    environment = config.text_map("envs");
    directory = config.text("cwd");
    notes["config"] = {{"args", argv}, {"envs", environment}};
    argv.insert(argv.begin(), config.text("cmd"));
    notes["config"]["cmd"] = argv.front();
    if (!directory.empty()) {
      notes["config"]["cwd"] = directory;
    }
    if (const std::string tag = request.text("tag"); !tag.empty()) {
      notes["tag"] = tag;
    }
    notes["stdin"] = takes_input = request.flag("stdin").value_or(true);
    if (std::optional<Fields> pty = request.object("pty")) {
      terminal = size_in(std::move(*pty));
    }
    config.finish();
    request.finish();
  }

  void fill(api::Command::Builder command, const Sandbox& sandbox) {
    fill_texts(command.initArgv(argv.size()), argv);
    environment.emplace("E2B_SANDBOX_ID", sandbox.id());
    environment.emplace("E2B_TEMPLATE_ID", sandbox.settings.template_id);
    fill_variables(command.initEnvironment(environment.size()), environment);
    command.setDirectory(directory.empty() ? sandbox.settings.defaults.directory : directory);
    if (terminal) {
      command.getStreams().setTerminal(**terminal);
    }
    command.setOutlivesClient(true);
    command.setNotes(to_notes(notes));
  }

  std::vector<std::string> argv;
  TextMap environment;
  std::string directory;
  std::optional<Message<api::TerminalSize>> terminal;
  bool takes_input = true;
  Json notes;
};

}  // namespace

Async<Json> start_process(EnvdCall& call) {
  Session& session = call.session;
  Start start(call.request);
  if (!start.directory.empty() && !start.directory.starts_with('/')) {
    const Place place = co_await session.files.locate(call.user, start.directory);
    start.directory = place.path;
  }
  const auto follower = std::make_shared<Follower>(Process{"", 0, start.terminal.has_value(), start.notes});
  auto request = session.vm.execRequest();
  auto command = request.initCommand();
  start.fill(command, session.sandbox);
  command.setUser(call.user.empty() ? session.sandbox.settings.defaults.user : call.user);
  command.setTimeoutMillis(timeout_millis_of(call.exchange.head()));
  follower->take_output(request);
  auto started = co_await request.send();
  if (started.getPid() == 0) {
    fail(kNotServed, "this sandbox's agent is too old for E2B's API; make its snapshot anew");
  }
  follower->process.id = started.getId();
  follower->process.pid = started.getPid();
  follower->begin(started.getProcess());
  if (!start.takes_input && !start.terminal) {
    end_sink(started.getStdin()).detach([](kj::Exception&& /*the_stream_tells*/) {});
  }
  co_return co_await follow(call, follower);
}

Async<Json> connect_to_process(EnvdCall& call) {
  Session& session = call.session;
  const Selector selector = take_selector(call.request);
  for (unsigned attempt = 1;; ++attempt) {
    const Process process = co_await find_process(session, selector);
    if (const auto shared = follower_of(session, process.pid)) {
      co_return co_await follow(call, shared);
    }
    const auto follower = std::make_shared<Follower>(process);
    auto request = session.vm.attachRequest();
    request.setId(process.id);
    follower->take_output(request);
    auto attaching = request.send().then([&](auto attached) { follower->begin(attached.getProcess()); });
    const std::optional<Failure> failure = co_await failure_in(kj::mv(attaching));
    if (!failure) {
      co_return co_await follow(call, follower);
    }
    if (failure->code != ErrorCode::WRONG_STATE || attempt == kAttachAttempts) {
      fail(failure->code, failure->message);
    }
    co_await call.exchange.timer().afterDelay(kAttachPause);
  }
}

Async<Json> list_processes(EnvdCall& call) {
  std::vector<Process> processes = co_await running_processes(call.session);
  Json answer;
  answer["processes"] = Json::array();
  for (Process& process : processes) {
    // The others were started through Ramet's own API.
    if (process.notes.contains("config")) {
      process.notes.erase("stdin");
      process.notes["pid"] = process.pid;
      answer["processes"].push_back(std::move(process.notes));
    }
  }
  co_return answer;
}

Async<Json> update_process(EnvdCall& call) {
  const Selector selector = take_selector(call.request);
  std::optional<Fields> terminal = call.request.object("pty");
  call.request.finish();
  const Process process = co_await find_process(call.session, selector);
  if (terminal) {
    const auto input =
        Message<api::CommandInput>::build([&](auto root) { root.setSize(*size_in(*terminal)); });
    co_await send_to(call.session, process.id, input);
  }
  co_return Json::object();
}

Async<Json> send_input(EnvdCall& call) {
  const Selector selector = take_selector(call.request);
  const Process process = co_await find_process(call.session, selector);
  const auto input = data_for(process, required(call.request, "input"));
  co_await send_to(call.session, process.id, input);
  co_return Json::object();
}

Async<Json> stream_input(EnvdCall& call) {
  std::optional<Process> process;
  for (;;) {
    std::optional<Json> message = co_await read_message(call.exchange);
    if (!message) {
      co_return Json::object();
    }
    Fields event(std::move(*message), "");
    if (std::optional<Fields> start = event.object("start")) {
      const Selector selector = take_selector(*start);
      process = co_await find_process(call.session, selector);
    }
    if (std::optional<Fields> data = event.object("data")) {
      if (!process) {
        fail(ErrorCode::INVALID_ARGUMENT, "a stream of input must begin by naming its process");
      }
      const auto input = data_for(*process, required(*data, "input"));
      co_await send_to(call.session, process->id, input);
    }
    event.finish();
  }
}

Async<Json> send_signal(EnvdCall& call) {
  const Selector selector = take_selector(call.request);
  const std::string signal = call.request.text("signal");
  if (signal != "SIGNAL_SIGKILL" && signal != "SIGNAL_SIGTERM") {
    fail(ErrorCode::INVALID_ARGUMENT, "the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
  }
  const Process process = co_await find_process(call.session, selector);
  auto request = call.session.vm.signalCommandRequest();
  request.setId(process.id);
  request.setNumber(signal == "SIGNAL_SIGKILL" ? SIGKILL : SIGTERM);
  co_await request.send();
  co_return Json::object();
}

Async<Json> close_input(EnvdCall& call) {
  const Selector selector = take_selector(call.request);
  const Process process = co_await find_process(call.session, selector);
  if (process.has_terminal) {
    fail(ErrorCode::INVALID_ARGUMENT, "a terminal's input can't be closed; send it Ctrl-D");
  }
  const auto input = Message<api::CommandInput>::build([](auto root) { root.setEnd(); });
  co_await send_to(call.session, process.id, input);
  co_return Json::object();
}

}  // namespace ramet::e2b
