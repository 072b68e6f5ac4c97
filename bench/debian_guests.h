// The same Debian guest on either side.
#pragma once

#include "linux_host.h"
#include "qemu_peer.h"

namespace ramet::testing {

// On QEMU it has no agent, and no network but this forwarded port. A shell waits on its serial port.
constexpr uint16_t kForwardedPort = 3000;

enum class Writes { kKept, kDropped };
QemuMachine debian_on_qemu(const LinuxHost& host, Writes writes);

// Returns as soon as the guest takes commands.
void await_shell(QemuPeer& qemu);

// Returns when its boot has no work left, as in a template.
void await_quiet(QemuPeer& qemu);

// Runs one line of bash, and returns its output.
std::string shell(QemuPeer& qemu, const std::string& line);

// Runs a command that must print just this, and returns when its output began.
Clock::time_point exec(Client& client, api::Vm::Client vm, const Words& argv, const std::string& output);

// Each of these three returns the milliseconds until a command's first output. Without a snapshot, the VM is
// fresh.
constexpr int kStarts = 15;
double restore_and_echo(const LinuxHost& host, const QemuImage& image);
std::pair<std::string, double> create_and_echo(Client& client, const std::string& snapshot);
double wake_and_echo(Client& client, const std::string& vm);

// Keeps what it is sent, and when the first of it came.
class TimingSink final : public api::ByteSink::Server {
 public:
  struct Received {
    std::string text;
    Clock::time_point first;
  };

  explicit TimingSink(std::shared_ptr<Received> received) : received_(std::move(received)) {}

 private:
  kj::Promise<void> write(WriteContext context) override;
  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }

  std::shared_ptr<Received> received_;
};

}  // namespace ramet::testing
