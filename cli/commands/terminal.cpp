#include "ramet/cli/commands/terminal.h"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/output.h"
#include "ramet/schema/error.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::cli {
namespace {

constexpr char kLeaveKey = 0x1d;

// A signal's handler needs it.
termios cooked;

void restore_terminal() {
  ::tcsetattr(STDIN_FILENO, TCSADRAIN, &cooked);
}

kj::Promise<void> pass_sizes(kj::UnixEventPort& port, api::Process::Client process) {
  auto request = process.resizeRequest();
  request.setSize(*terminal_size());
  return done(request.send())
      .then([&port] { return port.onSignal(SIGWINCH); })
      .then([&port, process](siginfo_t /*signal*/) mutable { return pass_sizes(port, process); });
}

class Keys final : public kj::AsyncInputStream {
 public:
  explicit Keys(kj::Own<kj::AsyncInputStream> keys) : keys_(kj::mv(keys)) {}

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override {
    return keys_->tryRead(buffer, min_bytes, max_bytes).then([buffer](size_t size) {
      if (std::memchr(buffer, kLeaveKey, size) != nullptr) {
        restore_terminal();
        say("the command runs on");
        std::quick_exit(EXIT_SUCCESS);
      }
      return size;
    });
  }

 private:
  kj::Own<kj::AsyncInputStream> keys_;
};

}  // namespace

Message<api::TerminalSize> terminal_size() {
  return Message<api::TerminalSize>::build([](auto size) {
    winsize window{};
    if ((::ioctl(STDIN_FILENO, TIOCGWINSZ, &window) == 0 ||
         ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0) &&
        window.ws_col > 0) {
      size.setColumns(window.ws_col);
      size.setRows(window.ws_row);
    }
  });
}

RawTerminal::RawTerminal(kj::UnixEventPort& port, api::Process::Client process)
    : resizing_(
          pass_sizes(port, kj::mv(process)).eagerlyEvaluate([](kj::Exception&& /*wait_will_tell*/) {})) {
  check(::tcgetattr(STDIN_FILENO, &cooked), "read the terminal's settings");
  std::ignore = std::at_quick_exit(restore_terminal);
  for (const int number : {SIGTERM, SIGHUP}) {
    std::ignore = std::signal(number, [](int received) { std::quick_exit(kSignalBase + received); });
  }
  termios raw = cooked;
  ::cfmakeraw(&raw);
  check(::tcsetattr(STDIN_FILENO, TCSADRAIN, &raw), "set up the terminal");
}

RawTerminal::~RawTerminal() {
  restore_terminal();
}

kj::Own<kj::AsyncInputStream> exit_on_leave_key(kj::Own<kj::AsyncInputStream> keys) {
  return kj::heap<Keys>(kj::mv(keys));
}

}  // namespace ramet::cli
