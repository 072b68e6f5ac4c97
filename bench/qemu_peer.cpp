#include <sys/sendfile.h>

#include "qemu_peer.h"
#include "ramet/node/host.h"

namespace ramet::testing {
namespace {

// Another process can open it by this name, and then has an offset of its own.
std::string path_of(const File& file) {
  return concat("/proc/", ::getpid(), "/fd/", file.get());
}

Words arguments_of(const QemuMachine& machine, const Words& more = {}, const File& ram = {},
                   const char* share = "off") {
  Words arguments = machine.arguments;
  arguments.insert(arguments.end(), {"-m", concat(machine.memory_bytes / kMiB, "M")});
  if (ram) {
    arguments.insert(arguments.end(), {"-machine", "memory-backend=ram", "-object",
                                       concat("memory-backend-file,id=ram,size=", machine.memory_bytes,
                                              ",share=", share, ",mem-path=", path_of(ram))});
  }
  arguments.insert(arguments.end(), more.begin(), more.end());
  return arguments;
}

File copy_of(const File& original) {
  File copy = make_memory_file("ram");
  for (off_t offset = 0; offset < static_cast<off_t>(original.size());) {
    check(::sendfile(copy.get(), original.get(), &offset, kGiB), "copy a guest's RAM");
  }
  return copy;
}

}  // namespace

// The least machine that runs it, which is the quickest to restore.
QemuMachine QemuMachine::freestanding(uint64_t memory_bytes) {
  return {{"-machine", "microvm,acpi=off,pit=off,rtc=off", "-kernel", sibling_program("ramet-freestanding")},
          memory_bytes};
}

QemuPeer::QemuPeer(const QemuMachine& machine) : Qemu(arguments_of(machine)) {}

QemuPeer::QemuPeer(const QemuMachine& machine, File ram)
    : Qemu(arguments_of(machine, {}, ram, "on")), ram_(std::move(ram)) {}

QemuPeer::QemuPeer(const QemuMachine& machine, const QemuImage& image)
    : QemuPeer(machine, image, File::open(path_of(image.state))) {}

QemuPeer::QemuPeer(const QemuMachine& machine, const QemuImage& image, const File& own_state)
    : Qemu(arguments_of(machine, {"-incoming", "defer"}, image.ram), {own_state.get()}) {
  if (image.ram) {
    send("migrate-set-capabilities",
         {{"capabilities", {{{"capability", "x-ignore-shared"}, {"state", true}}}}});
  }
  send("migrate-incoming", {{"uri", concat("fd:", own_state.get())}});
  await_event("RESUME");
}

QemuPeer::QemuPeer(const QemuMachine& machine, Incoming /*role*/)
    : Qemu(arguments_of(machine, {"-incoming", "defer"})) {}

std::string QemuPeer::ask(char command) {
  type({&command, 1});
  return read_until("\n");
}

QemuImage QemuPeer::stop_and_copy() {
  QemuImage image{{}, make_memory_file("state")};
  prepare_migration("x-ignore-shared");
  begin_saving(image.state);
  const auto stopped = await_event("STOP");
  await_migration();
  image.ram = copy_of(ram_);
  send("cont");
  image.pause_millis = millis(await_event("RESUME") - stopped);
  return image;
}

QemuImage QemuPeer::snapshot_in_background(const std::function<void()>& meanwhile) {
  QemuImage image{{}, make_memory_file("state")};
  prepare_migration("background-snapshot");
  begin_saving(image.state);
  const auto stopped = await_event("STOP");
  image.pause_millis = millis(await_event("RESUME") - stopped);
  meanwhile();
  await_migration();
  return image;
}

void QemuPeer::save(const File& file) {
  prepare_migration();
  send("stop");
  begin_saving(file);
  await_migration();
  file.sync();
}

MigrationTimes QemuPeer::migrate_to(QemuPeer& target, const fs::path& certificates, Speed speed) {
  const TemporaryDirectory directory;
  fs::create_symlink(certificates / kAuthorityFile, directory / "ca-cert.pem");
  for (const auto& [peer, side] : {std::pair(this, "client"), {&target, "server"}}) {
    fs::create_symlink(certificates / kCertificateFile, directory / concat(side, "-cert.pem"));
    fs::create_symlink(certificates / kKeyFile, directory / concat(side, "-key.pem"));
    peer->prepare_migration(nullptr, speed);
    peer->execute(
        "object-add",
        {{"qom-type", "tls-creds-x509"}, {"id", "tls"}, {"dir", directory.path()}, {"endpoint", side}});
    peer->execute("migrate-set-parameters", {{"tls-creds", "tls"}, {"tls-hostname", kClusterName}});
  }
  target.execute("migrate-incoming", {{"uri", "tcp:127.0.0.1:0"}});
  const std::string port = target.execute("query-migrate").at("socket-address").at(0).at("port");
  const double total = millis_of([&] {
    send("migrate", {{"uri", "tcp:127.0.0.1:" + port}});
    await_migration();
    target.await_migration();
  });
  return {execute("query-migrate").at("downtime"), total};
}

void QemuPeer::prepare_migration(const char* capability, Speed speed) {
  Json capabilities = {{{"capability", "events"}, {"state", true}}};
  if (capability != nullptr) {
    capabilities.push_back({{"capability", capability}, {"state", true}});
  }
  if (speed == Speed::kUnlimited) {
    send("migrate-set-parameters", {{"max-bandwidth", 1024 * kGiB}});
  }
  execute("migrate-set-capabilities", {{"capabilities", capabilities}});
}

void QemuPeer::begin_saving(const File& file) {
  send("getfd", {{"fdname", "file"}}, file.get());
  send("migrate", {{"uri", "fd:file"}});
}

}  // namespace ramet::testing
