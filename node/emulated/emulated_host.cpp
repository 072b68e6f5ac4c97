#include "ramet/node/emulated/emulated_host.h"

#include <unistd.h>

#include <csignal>

#include "ramet/actors/core/io_thread.h"
#include "ramet/actors/host/system/host_network.h"
#include "ramet/actors/host/system/program.h"
#include "ramet/api/client/blocking_io.h"
#include "ramet/api/git/outside.h"
#include "ramet/node/emulated/emulated_bucket.h"
#include "ramet/node/emulated/emulator.h"
#include "ramet/node/host.h"
#include "ramet/schema/emulated_host.capnp.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

constexpr int kDeadlineFactor = 10;
constexpr size_t kMaxOtherImages = 16;

ClusterSettings pack_cluster(ClusterSettings cluster, const fs::path& tree) {
  if (cluster.listen) {
    fs::create_directory(tree / "cluster");
    for (const char* name : {kAuthorityFile, kCertificateFile, kKeyFile}) {
      replace_file(tree / "cluster" / name, read_file(cluster.certificates / name));
    }
    cluster.listen = TcpAddress::parse(concat("0.0.0.0:", kInnerClusterPort));
  }
  cluster.certificates = cluster.listen ? "/cluster" : "";
  return cluster;
}

// Lays out what the node inside needs, and has it packed. Returns the root disks, which are its second disk
// and up.
std::vector<fs::path> pack(const Config& config, NodeSettings settings, const fs::path& image,
                           const fs::path& directory) {
  const fs::path tree = directory / "tree";
  fs::create_directories(tree / "bin");
  fs::create_symlink(ramet_program(config, "ramet"), tree / "bin/ramet");
  fs::create_symlink(settings.vmm_program, tree / "bin/ramet-vmm");
  for (const auto& [program, package] : {std::pair("git", "git"), {"bwrap", "bubblewrap"}}) {
    if (find_program(program).empty()) {
      fail(ErrorCode::INVALID_ARGUMENT, "the emulated host needs ", program, ": install ", package);
    }
    fs::create_symlink(find_program(program), tree / "bin" / program);
  }
  const std::string helpers = Program{{"git", "--exec-path"}}.run();
  fs::create_symlink(fs::path(helpers.substr(0, helpers.find('\n'))) / "git-remote-http",
                     tree / "bin/git-remote-http");

  GuestSettings& guest = settings.guest;
  fs::create_symlink(std::exchange(guest.kernel, "/guest-kernel"), tree / "guest-kernel");
  if (!guest.initramfs.empty()) {
    fs::create_symlink(std::exchange(guest.initramfs, "/guest-initramfs"), tree / "guest-initramfs");
  }
  std::vector<fs::path> disks;
  const auto attach = [&](const fs::path& disk) {
    disks.push_back(disk);
    return concat("/dev/vd", static_cast<char>('a' + disks.size()));
  };
  guest.root_disk = guest.root_disk.empty() ? "" : attach(guest.root_disk);
  if (settings.other_images.size() > kMaxOtherImages) {
    fail(ErrorCode::INVALID_ARGUMENT, "the emulated host takes up to ", kMaxOtherImages,
         " guest.other_images");
  }
  for (auto& [name, files] : settings.other_images) {
    const fs::path inside = tree / "images" / name;
    fs::create_directories(inside);
    fs::create_symlink(files / "vmlinuz", inside / "vmlinuz");
    fs::create_symlink(files / "initramfs", inside / "initramfs");
    replace_file(inside / "device", attach(files / "root.ext4"));
    files = fs::path("/images") / name;
  }
  fs::create_symlink(trusted_certificates(settings), tree / "certificates.pem");
  settings.git_ca_file = "/certificates.pem";
  guest.command_line = concat(kEmulationArguments, " ", guest.command_line);
  settings.deadlines.boot *= kDeadlineFactor;
  settings.deadlines.answer *= kDeadlineFactor;
  settings.deadlines.stop *= kDeadlineFactor;
  settings.deadlines.store *= kDeadlineFactor;
  settings.deadlines.step *= kDeadlineFactor;
  settings.deadlines.health *= kDeadlineFactor;
  settings.deadlines.git *= kDeadlineFactor;
  settings.deadlines.peer *= kDeadlineFactor;
  std::ranges::copy(own_ranges(settings.network), std::back_inserter(settings.network.denied));
  settings.jail.user = JailSettings().user;
  settings.jail.cgroup = settings.jail.cgroup.empty() ? "" : "/sys/fs/cgroup";
  replace_file(tree / "ramet.toml", to_toml(settings, pack_cluster(config.cluster, tree), config.log_level));

  pack_emulated_host(config, image, directory);
  return disks;
}

class HostServer final : public emulated::Host::Server {
 public:
  HostServer(api::Gateway::Client gateway, previews::Previews::Client previews)
      : gateway_(kj::mv(gateway)), previews_(kj::mv(previews)) {}

 private:
  kj::Promise<void> gateway(GatewayContext context) override {
    context.getResults().setGateway(gateway_);
    context.getResults().setPreviews(previews_);
    return kj::READY_NOW;
  }

  kj::Promise<void> setClock(SetClockContext context) override {
    const timespec time = to_timespec(context.getParams().getUnixNanos());
    check(::clock_settime(CLOCK_REALTIME, &time), "set the clock");
    return kj::READY_NOW;
  }

  api::Gateway::Client gateway_;
  previews::Previews::Client previews_;
};

// The node inside begins its lines with their level. The others are from its kernel and from QEMU.
void copy_line(spdlog::logger& log, const std::string& line) {
  const size_t colon = line.find(": ");
  const auto level = spdlog::level::from_str(line.substr(0, colon));
  if (colon == std::string::npos || level == spdlog::level::off) {
    log.info("emulated host: {}", printable(line));
  } else {
    log.log(level, "emulated host: {}", printable(line.substr(colon + 2)));
  }
}

}  // namespace

EmulatedHost::EmulatedHost(kj::AsyncIoContext& io, const Config& config, const File& home_lock,
                           std::shared_ptr<spdlog::logger> log)
    : io_(io), log_(std::move(log)) {
  if (find_program(kQemu).empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the emulated host needs ", kQemu, ": install qemu-system-x86");
  }
  NodeSettings settings = complete_settings(config);
  const fs::path image = build_image(config);
  const fs::path directory = settings.home / "emulated-host";
  fs::remove_all(directory / "tree");
  fs::create_directories(directory / "tree");
  settings.bucket = pack_bucket(io, settings, directory / "tree", *log_, bucket_relay_);
  const std::vector<fs::path> disks = pack(config, settings, image, directory);

  auto [ours, theirs] = make_socket_pair();
  Pipe console = make_pipe();
  Program qemu{emulator_arguments(config, image, directory, disks, theirs.get())};
  try {
    std::ranges::copy(plugin_arguments(config), std::back_inserter(qemu.argv));
  } catch (...) {
    log_->warn("{}", current_failure().message);
  }
  qemu.output = qemu.errors = console.write_end.get();
  qemu.inherited = {theirs.get(), home_lock.get()};
  qemu.own_session = true;  // Ctrl-C is for us, who let it end in order.
  qemu_ = qemu.start();
  theirs = {};
  console.write_end = {};
  console_ = io.lowLevelProvider->wrapInputFd(kj::AutoCloseFd(console.read_end.release()));
  ended_ = copy_console_to_log().fork();
  connection_ = Connection::plain(wrap_socket(*io.lowLevelProvider, std::move(ours)), nullptr);

  try {
    // A recovery takes as long as its repositories need.
    const bool recovers = config.node.bucket.recovery != storage::Recovery::kNone;
    greet(recovers ? std::chrono::days(1) : settings.deadlines.boot * kDeadlineFactor);
  } catch (...) {
    const Failure failure = current_failure();
    ::kill(qemu_, SIGKILL);
    when_ended().wait(io_.waitScope);
    wait_for_process(qemu_);
    if (!last_words_.empty()) {
      fail(failure.code, "the node in the emulated host did not start: ", last_words_);
    }
    fail(failure.code, "the emulated host did not start; the node's log says why (", failure.message, ")");
  }
  fs::remove(directory / "initramfs");
}

EmulatedHost::~EmulatedHost() {
  gateway_ = nullptr;
  previews_ = nullptr;
  connection_ = nullptr;
  when_ended().wait(io_.waitScope);
  wait_for_process(qemu_);
}

void EmulatedHost::greet(std::chrono::milliseconds patience) {
  auto host = connection_->peer<emulated::Host>();
  auto asked =
      within(io_.provider->getTimer(), patience, "no answer", host.gatewayRequest().send().dropPipeline());
  auto offered = asked.wait(io_.waitScope);
  gateway_ = offered.getGateway();
  previews_ = offered.getPreviews();
  // The first call is slow, since its code has yet to be translated.
  for (int attempt = 0; attempt < 2; ++attempt) {
    auto request = host.setClockRequest();
    request.setUnixNanos(unix_nanos_now());
    request.send().wait(io_.waitScope);
  }
}

kj::Promise<void> EmulatedHost::copy_console_to_log() {
  return console_->tryRead(buffer_.data(), 1, buffer_.size()).then([this](size_t size) -> kj::Promise<void> {
    for (const char letter : std::string_view(buffer_.data(), size)) {
      if (letter == '\n') {
        copy_line(*log_, unfinished_line_);
        if (constexpr std::string_view kOwn = "ramet: "; unfinished_line_.starts_with(kOwn)) {
          last_words_ = unfinished_line_.substr(kOwn.size());
        }
        unfinished_line_.clear();
      } else if (letter != '\r' && unfinished_line_.size() < buffer_.size()) {
        unfinished_line_ += letter;
      }
    }
    return size == 0 ? kj::READY_NOW : copy_console_to_log();
  });
}

kj::Own<Connection> connect_to_outside(kj::AsyncIoContext& io, api::Gateway::Client gateway,
                                       previews::Previews::Client previews) {
  for (const auto& entry : fs::directory_iterator("/dev")) {
    if (entry.path().filename().string().starts_with("vport")) {
      // The port cuts writes short even when it has room, which an edge-triggered event loop takes for
      // "full".
      File port = File::open(entry.path(), O_RDWR);
      auto [ours, theirs] = make_socket_pair();
      relay_in_background(File::duplicate(port.get()), File::duplicate(theirs.get()));
      relay_in_background(std::move(theirs), std::move(port));
      return Connection::plain(
          wrap_socket(*io.lowLevelProvider, std::move(ours)),
          capnp::Capability::Client(kj::heap<HostServer>(kj::mv(gateway), kj::mv(previews))));
    }
  }
  fail(ErrorCode::INVALID_ARGUMENT, "this is not the emulated host: it has no virtual serial port");
}

}  // namespace ramet
