#include "debian_guests.h"

#include "ramet/schema/id.h"

namespace ramet::testing {

QemuMachine debian_on_qemu(const LinuxHost& host, Writes writes) {
  return {{"-machine", "microvm,pit=off,pic=off", "-kernel", host.guest.kernel, "-initrd",
           host.guest.initramfs, "-append",
           host.guest.command_line + " quiet systemd.debug_shell=ttyS0 systemd.mask=ramet-agent.service",
           "-drive",
           concat("if=none,id=disk,format=qcow2,snapshot=", writes == Writes::kKept ? "off" : "on",
                  ",file=", host.overlay.string()),
           "-device", "virtio-blk-device,drive=disk", "-netdev",
           concat("user,id=net,restrict=on,net=198.19.255.0/24,host=198.19.255.1,hostfwd=tcp:127.0.0.1:",
                  kForwardedPort, "-198.19.255.2:", kForwardedPort),
           "-device", "virtio-net-device,netdev=net", "-device", "virtio-rng-device"},
          host.memory_bytes};
}

void await_shell(QemuPeer& qemu) {
  qemu.read_until("# ");
  qemu.type(R"(stty -echo; exec bash -c 'echo $((6*7))@; while read -r line; do eval "$line"; echo @; done')"
            "\n");
  qemu.read_until("42@\r\n");
}

void await_quiet(QemuPeer& qemu) {
  shell(qemu,
        "systemctl is-system-running --wait; udevadm settle; udevadm control --reload; pidwait udev-worker;"
        " /bin/echo; sync");
}

std::string shell(QemuPeer& qemu, const std::string& line) {
  qemu.type(line + "\n");
  std::string output = qemu.read_until("@\r\n");
  std::erase(output, '\r');
  return output.substr(0, output.size() - 2);
}

Clock::time_point exec(Client& client, api::Vm::Client vm, const Words& argv, const std::string& output) {
  const auto received = std::make_shared<TimingSink::Received>();
  auto request = vm.execRequest();
  fill_texts(request.initCommand().initArgv(argv.size()), argv);
  request.setStdout(kj::heap<TimingSink>(received));
  auto started = request.send();
  const auto ended = client.call(started.getProcess().waitRequest());
  if (!ended.getExit().isCode() || ended.getExit().getCode() != 0 || received->text != output) {
    fail(ErrorCode::INTERNAL, argv.front(), " has failed in a guest: ", received->text);
  }
  return received->first;
}

double restore_and_echo(const LinuxHost& host, const QemuImage& image) {
  const auto start = Clock::now();
  QemuPeer qemu(debian_on_qemu(host, Writes::kDropped), image);
  qemu.type("/bin/echo ran\n");
  qemu.read_until("ran");
  return millis(Clock::now() - start);
}

std::pair<std::string, double> create_and_echo(Client& client, const std::string& snapshot) {
  const auto start = Clock::now();
  auto request = client.tenant().createRequest();
  request.getSpec().setSnapshot(snapshot);
  auto created = client.call(request);
  return {created.getInfo().getId(),
          millis(exec(client, created.getVm(), {"/bin/echo", "ran"}, "ran\n") - start)};
}

double wake_and_echo(Client& client, const std::string& vm) {
  const auto start = Clock::now();
  return millis(exec(client, client.vm(vm), {"/bin/echo", "ran"}, "ran\n") - start);
}

kj::Promise<void> TimingSink::write(WriteContext context) {
  if (received_->text.empty()) {
    received_->first = Clock::now();
  }
  received_->text += view(bytes_of(context.getParams().getData()));
  return kj::READY_NOW;
}

}  // namespace ramet::testing
