#include "qemu_peer.h"

#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "ramet/cli/emulator.h"
#include "ramet/cli/host.h"
#include "ramet/storage/file_capability.h"

namespace ramet::testing {
namespace {

std::string read_line(const File& socket) {
  std::string line;
  for (char letter = 0; letter != '\n'; line += letter) {
    if (::read(socket.get(), &letter, 1) != 1) {
      fail(ErrorCode::INTERNAL, "QEMU has ended");
    }
  }
  return line;
}

void send_text(const File& socket, std::string text, int descriptor) {
  iovec piece{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptor)> control{};
  msghdr message{nullptr, 0, &piece, 1, control.data(), descriptor < 0 ? 0 : control.size(), 0};
  if (cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    *header = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }
  check(::sendmsg(socket.get(), &message, MSG_NOSIGNAL), "talk to QEMU");
}

}  // namespace

QemuPeer::QemuPeer(uint64_t memory_bytes, Speed speed, Role role) {
  auto monitor = make_socket_pair();
  auto serial = make_socket_pair();
  Program qemu{{cli::kQemu,
                "-nodefaults",
                "-no-user-config",
                "-no-reboot",
                "-display",
                "none",
                "-accel",
                "kvm",
                "-machine",
                "pc",
                "-cpu",
                "host",
                "-m",
                concat(memory_bytes / kMiB, "M"),
                "-kernel",
                sibling_program("ramet-freestanding"),
                "-chardev",
                concat("socket,id=qmp,fd=", monitor.second.get()),
                "-mon",
                "qmp,mode=control",
                "-chardev",
                concat("socket,id=serial,fd=", serial.second.get()),
                "-serial",
                "chardev:serial"}};
  if (role == Role::kIncoming) {
    qemu.argv.insert(qemu.argv.end(), {"-incoming", "defer"});
  }
  qemu.errors = STDERR_FILENO;
  qemu.inherited = {monitor.second.get(), serial.second.get()};
  pid_ = qemu.start();
  monitor_ = std::move(monitor.first);
  serial_ = std::move(serial.first);
  monitor.second = {};
  serial.second = {};
  execute("qmp_capabilities");
  if (speed == Speed::kUnlimited) {
    execute("migrate-set-parameters", {{"max-bandwidth", 1024 * kGiB}});
  }
  while (role == Role::kBooting && read_line(serial_).find("ready") == std::string::npos) {
  }
}

QemuPeer::~QemuPeer() {
  ::kill(pid_, SIGKILL);
  wait_for_process(pid_);
}

std::string QemuPeer::ask(char command) const {
  type(command);
  return read_line(serial_);
}

void QemuPeer::type(char command) const {
  // A guest that has migrated reads no more.
  ::send(serial_.get(), &command, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void QemuPeer::save(const File& file) const {
  execute("stop");
  execute("getfd", {{"fdname", "file"}}, file.get());
  execute("migrate", {{"uri", "fd:file"}});
  await_migration();
  file.sync();
}

MigrationTimes QemuPeer::migrate_to(const QemuPeer& target, const fs::path& certificates) const {
  const TemporaryDirectory directory;
  fs::create_symlink(certificates / kAuthorityFile, directory / "ca-cert.pem");
  for (const auto& [peer, side] : {std::pair(this, "client"), {&target, "server"}}) {
    fs::create_symlink(certificates / kCertificateFile, directory / concat(side, "-cert.pem"));
    fs::create_symlink(certificates / kKeyFile, directory / concat(side, "-key.pem"));
    peer->execute(
        "object-add",
        {{"qom-type", "tls-creds-x509"}, {"id", "tls"}, {"dir", directory.path()}, {"endpoint", side}});
    peer->execute("migrate-set-parameters", {{"tls-creds", "tls"}, {"tls-hostname", kClusterName}});
  }
  target.execute("migrate-incoming", {{"uri", "tcp:127.0.0.1:0"}});
  const std::string port = target.execute("query-migrate").at("socket-address").at(0).at("port");
  MigrationTimes times;
  times.total_millis = millis_of([&] {
    execute("migrate", {{"uri", "tcp:127.0.0.1:" + port}});
    times.pause_millis = await_migration().at("downtime");
    target.await_migration();
  });
  return times;
}

nlohmann::json QemuPeer::await_migration() const {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    nlohmann::json state = execute("query-migrate");
    if (state.value("status", "") == "completed") {
      return state;
    }
    if (state.value("status", "") == "failed") {
      fail(ErrorCode::INTERNAL, "QEMU could not migrate its guest: ", state);
    }
  }
}

nlohmann::json QemuPeer::execute(const std::string& command, const nlohmann::json& arguments,
                                 int descriptor) const {
  send_text(monitor_, nlohmann::json{{"execute", command}, {"arguments", arguments}}.dump(), descriptor);
  for (;;) {
    const auto reply = nlohmann::json::parse(read_line(monitor_));
    if (reply.contains("error")) {
      fail(ErrorCode::INTERNAL, "QEMU refuses ", command, ": ", reply["error"]);
    }
    if (reply.contains("return")) {
      return reply["return"];
    }
  }
}

}  // namespace ramet::testing
