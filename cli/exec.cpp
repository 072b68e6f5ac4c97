#include <kj/async-unix.h>
#include <unistd.h>

#include <csignal>

#include "ramet/cli/commands.h"
#include "ramet/cli/relay.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"
#include "ramet/storage/file_capability.h"

namespace ramet::cli {
namespace {

// As timeout(1) and the shell have them.
constexpr int kTimedOut = 124;
constexpr int kRametFailed = 125;
constexpr int kCannotRun = 126;
constexpr int kNoProgram = 127;
constexpr int kSignalBase = 128;

constexpr size_t kInputChunkBytes = 128 * kKiB;

// While a write blocks, the node hears nothing, and so the command slows down to its reader's pace.
class DescriptorSink final : public api::ByteSink::Server {
 public:
  explicit DescriptorSink(int descriptor) : descriptor_(descriptor) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    const bool written = write_all(descriptor_, bytes_of(context.getParams().getData()));
    if (!written && errno == EPIPE) {
      ::_exit(kSignalBase + SIGPIPE);
    }
    check(written ? 0 : -1, "write the command's output");
    return kj::READY_NOW;
  }

  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }

  int descriptor_;
};

kj::Promise<void> send_input(kj::AsyncInputStream& source, api::ByteSink::Client sink,
                             std::vector<uint8_t>& buffer) {
  return source.tryRead(buffer.data(), 1, buffer.size()).then([&, sink](size_t size) mutable {
    if (size == 0) {
      return done(sink.endRequest().send());
    }
    auto request = sink.writeRequest();
    request.setData(data_of(Bytes(buffer).first(size)));
    return request.send().then([&, sink]() mutable { return send_input(source, sink, buffer); });
  });
}

kj::Promise<void> exit_on_interrupt(kj::UnixEventPort& port) {
  return port.onSignal(SIGINT).then([](siginfo_t /*signal*/) { ::_exit(kSignalBase + SIGINT); });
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
  auto variables = command.initEnvironment(options.environment.size());
  for (unsigned index = 0; index < variables.size(); ++index) {
    const std::string& assignment = options.environment[index];
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) {
      fail(ErrorCode::INVALID_ARGUMENT, "--env takes NAME=VALUE, not '", printable(assignment), "'");
    }
    variables[index].setName(assignment.substr(0, equals));
    variables[index].setValue(assignment.substr(equals + 1));
  }
}

template <typename Request>
int follow(Client& client, Request request, const ExecOptions& options) {
  request.setStdout(kj::heap<DescriptorSink>(STDOUT_FILENO));
  request.setStderr(kj::heap<DescriptorSink>(STDERR_FILENO));
  auto impatience = exit_on_interrupt(client.io().unixEventPort).eagerlyEvaluate(nullptr);
  const auto started = client.call(request);
  impatience = nullptr;

  auto [ours, theirs] = make_socket_pair();
  relay_in_background(File::duplicate(STDIN_FILENO), std::move(theirs));
  auto input = wrap_socket(*client.io().lowLevelProvider, std::move(ours));
  std::vector<uint8_t> buffer(kInputChunkBytes);

  // If these fail, so does wait().
  kj::TaskSet helpers(ignore_failures());
  helpers.add(send_input(*input, started.getStdin(), buffer));
  helpers.add(pass_interrupts(client.io().unixEventPort, started.getProcess()));

  auto waited = started.getProcess().waitRequest().send().dropPipeline();
  waited = waited.catch_([](kj::Exception&& failure) -> decltype(waited) {
    if (is_disconnect(failure) || to_failure(failure).message.ends_with("Peer disconnected.")) {
      fail(ErrorCode::UNAVAILABLE,
           "the node is gone; if the command lives on, `ramet ps` and `ramet attach` find it");
    }
    return kj::mv(failure);
  });
  const auto ended = waited.wait(client.io().waitScope);
  const auto exit = ended.getExit();
  if (exit.isTimedOut()) {
    const double seconds = std::chrono::duration<double>(options.timeout).count();
    say(seconds > 0 ? concat("the command timed out after ", seconds, " s") : "the command timed out");
    return kTimedOut;
  }
  return exit.isSignal() ? kSignalBase + exit.getSignal() : exit.getCode();
}

int run(Client& client, const std::string& vm, const ExecOptions& options) {
  if (options.argv.empty()) {
    auto request = client.vm(vm).attachRequest();
    request.setId(options.attach_to);
    return follow(client, kj::mv(request), options);
  }
  auto request = client.vm(vm).execRequest();
  describe(request.initCommand(), options);
  return follow(client, kj::mv(request), options);
}

}  // namespace

int exec(const Target& target, const std::string& vm, const ExecOptions& options) {
  try {
    kj::UnixEventPort::captureSignal(SIGINT);
    auto io = kj::setupAsyncIo();
    Client client(io, target);
    return run(client, vm, options);
  } catch (...) {
    const Failure failure = current_failure();
    say(failure.message);
    if (failure.code == ErrorCode::PROGRAM_NOT_FOUND) {
      return kNoProgram;
    }
    return failure.code == ErrorCode::PERMISSION_DENIED ? kCannotRun : kRametFailed;
  }
}

}  // namespace ramet::cli
