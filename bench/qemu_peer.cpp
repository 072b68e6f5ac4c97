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

QemuPeer::QemuPeer(uint64_t memory_bytes) {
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
  qemu.errors = STDERR_FILENO;
  qemu.inherited = {monitor.second.get(), serial.second.get()};
  pid_ = qemu.start();
  monitor_ = std::move(monitor.first);
  serial_ = std::move(serial.first);
  monitor.second = {};
  serial.second = {};
  execute("qmp_capabilities");
  execute("migrate-set-parameters", {{"max-bandwidth", 1024 * kGiB}});
  while (read_line(serial_).find("ready") == std::string::npos) {
  }
}

QemuPeer::~QemuPeer() {
  ::kill(pid_, SIGKILL);
  wait_for_process(pid_);
}

void QemuPeer::ask(char command) const {
  send_text(serial_, {command}, -1);
  read_line(serial_);
}

void QemuPeer::save(const File& file) const {
  execute("stop");
  execute("getfd", {{"fdname", "file"}}, file.get());
  execute("migrate", {{"uri", "fd:file"}});
  for (std::string status; status != "completed"; status = execute("query-migrate").value("status", "")) {
    if (status == "failed") {
      fail(ErrorCode::INTERNAL, "QEMU could not save its guest");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  file.sync();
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
