// Programs in the guest that connect to a port of its loopback, to reach the node. They wait in the kernel's
// queue until the node comes for them.
#pragma once

#include <kj/async-io.h>
#include <kj/async-unix.h>

#include "ramet/storage/layers/file.h"

namespace ramet::guest {

class Callers {
 public:
  // Port 0 is any free one.
  Callers(kj::AsyncIoContext& io, uint16_t port);

  [[nodiscard]] uint16_t port() const;

  kj::Promise<void> when_waiting();

  // Closes the node's socket if nobody waits.
  kj::Promise<void> join_next(File node);

 private:
  kj::AsyncIoContext& io_;
  File listener_;
  kj::UnixEventPort::FdObserver observer_;
};

}  // namespace ramet::guest
