// The user's terminal, while a command in a guest has one too.
#pragma once

#include <kj/async-io.h>
#include <kj/async-unix.h>

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"

namespace ramet::cli {

// 80 by 24 if there is none.
Message<api::TerminalSize> terminal_size();

// While it exists, keys go to the guest as they are, and so do changes of size. The terminal is put back by
// the destructor, by quick_exit(), and at SIGTERM or SIGHUP.
class RawTerminal {
 public:
  RawTerminal(kj::UnixEventPort& port, api::Process::Client process);
  ~RawTerminal();

 private:
  kj::Promise<void> resizing_;
};

// Ends this process at Ctrl-].
kj::Own<kj::AsyncInputStream> exit_on_leave_key(kj::Own<kj::AsyncInputStream> keys);

}  // namespace ramet::cli
