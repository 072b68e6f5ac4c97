#include <sys/socket.h>

#include <csignal>

#include "qemu.h"
#include "ramet/node/emulated/emulator.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet::testing {

Qemu::Qemu(const Words& arguments, std::vector<int> descriptors) {
  auto monitor = make_socket_pair();
  auto serial = make_socket_pair();
  Program qemu{{kQemu, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-accel", "kvm",
                "-cpu", "host", "-chardev", concat("socket,id=qmp,fd=", monitor.second.get()), "-mon",
                "qmp,mode=control", "-chardev", concat("socket,id=serial,fd=", serial.second.get()),
                "-serial", "chardev:serial"}};
  std::ranges::copy(arguments, std::back_inserter(qemu.argv));
  qemu.errors = STDERR_FILENO;
  qemu.inherited = std::move(descriptors);
  qemu.inherited.insert(qemu.inherited.end(), {monitor.second.get(), serial.second.get()});
  pid_ = qemu.start();
  monitor_.socket = std::move(monitor.first);
  serial_.socket = std::move(serial.first);
  send("qmp_capabilities");
}

Qemu::~Qemu() {
  ::kill(pid_, SIGKILL);
  wait_for_process(pid_);
}

void Qemu::send(const std::string& command, const Json& arguments, int descriptor) {
  std::string text = Json{{"execute", command}, {"arguments", arguments}}.dump();
  iovec piece{text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptor)> control{};
  msghdr message{nullptr, 0, &piece, 1, control.data(), descriptor < 0 ? 0 : control.size(), 0};
  if (cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    *header = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }
  check(::sendmsg(monitor_.socket.get(), &message, MSG_NOSIGNAL), "talk to QEMU");
  ++unanswered_;
}

Qemu::Json Qemu::execute(const std::string& command, const Json& arguments) {
  send(command, arguments);
  Json reply;
  while (unanswered_ > 0) {
    reply = receive();
  }
  return reply;
}

std::chrono::microseconds Qemu::await_event(const std::string& name, const Json& data) {
  for (;;) {
    while (events_.empty()) {
      receive();
    }
    Json event = std::move(events_.front());
    events_.pop_front();
    if (event["event"] == name && event["data"] == data) {
      return std::chrono::seconds(event["timestamp"]["seconds"].get<int64_t>()) +
             std::chrono::microseconds(event["timestamp"]["microseconds"].get<int64_t>());
    }
  }
}

Qemu::Json Qemu::receive() {
  Json message = Json::parse(monitor_.read_until("\n"));
  if (message.contains("error") || message["data"] == Json{{"status", "failed"}}) {
    fail(ErrorCode::INTERNAL, "QEMU has failed: ", message);
  }
  if (message.contains("event")) {
    events_.push_back(message);
  }
  unanswered_ -= message.contains("return") ? 1 : 0;
  return message["return"];
}

void Qemu::type(std::string_view text) const {
  // A guest that has migrated reads no more.
  ::send(serial_.socket.get(), text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::string Qemu::read_until(std::string_view text) {
  return serial_.read_until(text);
}

std::string Qemu::Channel::read_until(std::string_view text) {
  while (unread.find(text) == std::string::npos) {
    std::array<char, 4096> buffer{};
    const ssize_t count = ::read(socket.get(), buffer.data(), buffer.size());
    if (count <= 0) {
      fail(ErrorCode::INTERNAL, "QEMU has ended, after: ", unread);
    }
    unread.append(buffer.data(), count);
  }
  std::string read = unread.substr(0, unread.find(text) + text.size());
  unread.erase(0, read.size());
  return read;
}

}  // namespace ramet::testing
