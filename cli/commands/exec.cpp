// `ramet exec`, `attach` and `kill`.
#include <kj/async-unix.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/commands/terminal.h"
#include "ramet/schema/error.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

struct ExecOptions {
  std::string attach_to;  // A detached command's id, in place of all the rest.
  std::vector<std::string> argv;
  std::string user;
  std::string directory;
  std::vector<std::string> environment;  // NAME=VALUE
  std::chrono::milliseconds timeout{};
  bool terminal = false;
  bool detach = false;
};

// As timeout(1) and the shell have them.
constexpr int kTimedOut = 124;
constexpr int kRametFailed = 125;
constexpr int kCannotRun = 126;
constexpr int kNoProgram = 127;

kj::Promise<void> exit_on_interrupt(kj::UnixEventPort& port) {
  return port.onSignal(SIGINT).then([](siginfo_t /*signal*/) { std::quick_exit(kSignalBase + SIGINT); });
}

// The first Ctrl-C goes to the command. The second ends this process, which kills the command or detaches it.
kj::Promise<void> pass_interrupts(kj::UnixEventPort& port, api::Process::Client process) {
  return port.onSignal(SIGINT).then([&port, process](siginfo_t /*first*/) mutable {
    auto request = process.signalRequest();
    request.setNumber(SIGINT);
    return exit_on_interrupt(port).attach(request.send());
  });
}

void describe(api::Command::Builder command, const ExecOptions& options) {
  fill_texts(command.initArgv(options.argv.size()), options.argv);
  command.setUser(options.user);
  command.setDirectory(options.directory);
  command.setTimeoutMillis(options.timeout.count());
  if (options.terminal) {
    command.getStreams().setTerminal(*terminal_size());
  }
  auto variables = command.initEnvironment(options.environment.size());
  for (unsigned index = 0; index < variables.size(); ++index) {
    const auto [name, value] = split_assignment("--env takes NAME=VALUE", options.environment[index]);
    variables[index].setName(name);
    variables[index].setValue(value);
  }
}

template <typename Request>
auto begin(Client& client, const std::string& vm, Request& request) {
  const auto progress = show_fetching(client, vm);
  request.setStdout(sink_for(STDOUT_FILENO));
  request.setStderr(sink_for(STDERR_FILENO));
  const auto impatience = exit_on_interrupt(client.io().unixEventPort).eagerlyEvaluate(nullptr);
  return client.call(request);
}

// A script that attaches only to watch must not end the command's input for good.
kj::Promise<void> pass_any_input(kj::AsyncInputStream& input, api::ByteSink::Client sink) {
  auto request = sink.writeRequest();
  auto first = request.initData(1);
  return input.tryRead(first.begin(), 1, 1)
      .then([&input, sink, request = kj::mv(request)](size_t size) mutable {
        return size == 0
                   ? kj::READY_NOW
                   : request.send().then([&input, sink]() mutable { return pump_and_end(input, sink); });
      });
}

template <typename Started>
int follow(Client& client, const Started& started, const ExecOptions& options, bool has_terminal) {
  kj::UnixEventPort& port = client.io().unixEventPort;
  auto input = standard_input(client.io());
  std::optional<RawTerminal> terminal;
  if (has_terminal && ::isatty(STDIN_FILENO) == 1) {
    terminal.emplace(port, started.getProcess());
    input = options.argv.empty() ? exit_on_leave_key(kj::mv(input)) : kj::mv(input);
  }

  // If these fail, so does wait().
  kj::TaskSet helpers(ignore_failures());
  helpers.add((options.argv.empty() ? pass_any_input : pump_and_end)(*input, started.getStdin()));
  helpers.add(pass_interrupts(port, started.getProcess()));

  auto waited = started.getProcess().waitRequest().send().dropPipeline();
  waited = waited.catch_([](kj::Exception&& failure) -> decltype(waited) {
    if (is_disconnect(failure) || to_failure(failure).message.ends_with("Peer disconnected.")) {
      fail(ErrorCode::UNAVAILABLE,
           "the node is gone; if the command lives on, `ramet ps` and `ramet attach` find it");
    }
    return kj::mv(failure);
  });
  const auto ended = waited.wait(client.io().waitScope);
  terminal.reset();
  const auto exit = ended.getExit();
  if (exit.isTimedOut()) {
    const double seconds = std::chrono::duration<double>(options.timeout).count();
    say(seconds > 0 ? concat("the command timed out after ", seconds, " s") : "the command timed out");
    return kTimedOut;
  }
  return exit.isSignal() ? kSignalBase + exit.getSignal() : exit.getCode();
}

int attach(Client& client, const std::string& vm, const ExecOptions& options) {
  auto request = client.vm(vm).attachRequest();
  request.setId(options.attach_to);
  const auto attached = begin(client, vm, request);
  if (attached.getLostBytes() > 0) {
    say(concat("the oldest ", format_bytes(attached.getLostBytes()),
               " of its unread output are no longer kept"));
  }
  return follow(client, attached, options, attached.getInfo().getHasTerminal());
}

void spawn(Client& client, const std::string& vm, const ExecOptions& options, Format format) {
  auto request = client.vm(vm).spawnRequest();
  describe(request.initCommand(), options);
  const std::string id = client.call(request).getId();
  if (format == Format::kJson) {
    print({{"id", id}});
  } else {
    std::cout << id << "\n";
  }
}

int run(Client& client, const std::string& vm, const ExecOptions& options, Format format) {
  if (options.argv.empty()) {
    return attach(client, vm, options);
  }
  if (options.detach) {
    spawn(client, vm, options, format);
    return EXIT_SUCCESS;
  }
  auto request = client.vm(vm).execRequest();
  describe(request.initCommand(), options);
  return follow(client, begin(client, vm, request), options, options.terminal);
}

void signal_command(Client& client, const std::string& vm, const std::string& command, uint8_t signal) {
  auto request = client.vm(vm).signalCommandRequest();
  request.setId(command);
  request.setNumber(signal);
  client.call(request);
}

// Returns the command's exit code, or else one of those that `ramet exec --help` lists.
int exec(const Target& target, const std::string& vm, const ExecOptions& options, Format format) {
  try {
    if (!options.detach) {
      kj::UnixEventPort::captureSignal(SIGINT);
      kj::UnixEventPort::captureSignal(SIGWINCH);
    }
    auto io = kj::setupAsyncIo();
    Client client(io, target);
    return run(client, vm, options, format);
  } catch (...) {
    const Failure failure = current_failure();
    say(explain_current_failure());
    if (failure.code == ErrorCode::PROGRAM_NOT_FOUND) {
      return kNoProgram;
    }
    return failure.code == ErrorCode::PERMISSION_DENIED ? kCannotRun : kRametFailed;
  }
}

constexpr const char* kExecHelp =
    R"(The exit code is the command's, or 128 plus the signal that ended it. Otherwise: 124 timed out,
125 Ramet failed, 126 the program can't be run, 127 there is no such program.)";

}  // namespace

void add_exec(Parser& parser) {
  auto& vm = parser.hold<std::string>();
  auto& options = parser.hold<ExecOptions>();
  options.argv = parser.tail();
  parser.add("exec", "Run a command in a VM: ramet exec VM -- PROGRAM ...")
      .vm(vm)
      .footer(kExecHelp)
      .option("--timeout", "DURATION", options.timeout, parse_duration,
              "Kill it and all it started after this long, such as 5s (0: never)")
      .flag("-t,--terminal", options.terminal, "Give it a terminal, for a shell or an editor")
      .flag("-d,--detach", options.detach, "Leave it running, and print its id for `ramet attach`")
      .text("--user", "TEXT", options.user,
            "USER or USER:GROUP (default: the spec's or the image's, or else root)")
      .text("--cwd", "TEXT", options.directory,
            "The working directory (default: the spec's, or the user's home)")
      .repeated("--env", "NAME=VALUE", options.environment, std::identity(),
                "Set a variable; may be repeated")
      .json_means("Print JSON, with --detach")
      .runs([&] {
        if (options.argv.empty()) {
          say(kExecUsage);
          return kUsageError;
        }
        return exec(parser.target(), vm, options, parser.format());
      });
  parser.add("attach", "Follow a detached command, as exec would; Ctrl-] leaves its terminal")
      .vm(vm)
      .argument("COMMAND", options.attach_to, "Its id, from `ramet ps`")
      .json_means("No effect: the output is the command's own")
      .runs([&] { return exec(parser.target(), vm, options, parser.format()); });

  auto& command = parser.hold<std::string>();
  auto& signal = parser.hold<std::optional<uint8_t>>();
  parser.add("kill", "Send a signal to a command in a VM")
      .vm(vm)
      .argument("COMMAND", command, "Its id, from `ramet ps`")
      .option("-s,--signal", "SIGNAL", signal, parse_signal, "A name or a number (default: TERM)")
      .calls([&](Client& client, Format /*format*/) {
        signal_command(client, vm, command, signal.value_or(SIGTERM));
      });
}

}  // namespace ramet::cli
