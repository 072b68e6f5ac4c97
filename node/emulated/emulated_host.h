// Where KVM can't run Linux, the node runs in the machine of emulator.h.
#pragma once

#include "ramet/node/config/config.h"
#include "ramet/schema/previews.capnp.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet {

// The outside: QEMU, and the connection to the node in it.
class EmulatedHost {
 public:
  // Returns when the node inside serves. QEMU holds `home_lock` too, so that no second one opens the store.
  EmulatedHost(kj::AsyncIoContext& io, const Config& config, const File& home_lock,
               std::shared_ptr<spdlog::logger> log);

  // Hangs up, and waits until the node inside has suspended its VMs and QEMU has ended.
  ~EmulatedHost();

  api::Gateway::Client gateway() { return gateway_; }
  previews::Previews::Client previews() { return previews_; }
  kj::Promise<void> when_ended() { return ended_.addBranch(); }

 private:
  void greet(std::chrono::milliseconds patience);
  kj::Promise<void> copy_console_to_log();

  kj::AsyncIoContext& io_;
  std::shared_ptr<spdlog::logger> log_;
  kj::Promise<void> bucket_relay_ = nullptr;
  std::string last_words_;  // Of the node inside, if it has failed.
  pid_t qemu_ = 0;
  kj::Own<kj::AsyncInputStream> console_;
  std::string unfinished_line_;
  std::array<char, 4096> buffer_{};
  kj::ForkedPromise<void> ended_ = nullptr;
  kj::Own<Connection> connection_;
  api::Gateway::Client gateway_ = nullptr;
  previews::Previews::Client previews_ = nullptr;
};

// The inside: offers these to the outside.
kj::Own<Connection> connect_to_outside(kj::AsyncIoContext& io, api::Gateway::Client gateway,
                                       previews::Previews::Client previews);

}  // namespace ramet
