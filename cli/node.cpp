// `ramet node`: a node in the foreground, on this host or around the emulated host.

#include <kj/async-unix.h>
#include <malloc.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>

#include <csignal>

#include "ramet/cli/commands.h"
#include "ramet/cli/emulated_host.h"
#include "ramet/cli/emulator.h"
#include "ramet/cli/home.h"
#include "ramet/cli/host.h"
#include "ramet/cli/relay.h"
#include "ramet/cluster/http_gateway.h"
#include "ramet/cluster/serving.h"

namespace ramet::cli {
namespace {

using Log = std::shared_ptr<spdlog::logger>;

constexpr size_t kLogFileBytes = 16 * kMiB;
constexpr size_t kOldLogFiles = 3;

Log make_log(const Config& config, const NodeOptions& options) {
  spdlog::sink_ptr sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  if (options.ready_descriptor >= 0) {
    sink = std::make_shared<spdlog::sinks::rotating_file_sink_mt>(log_path(config.node.home), kLogFileBytes,
                                                                  kOldLogFiles);
  }
  auto log = std::make_shared<spdlog::logger>("ramet", sink);
  log->set_pattern(options.inside_emulated_host ? "%l: %v" : "%Y-%m-%dT%T.%eZ %l: %v",
                   spdlog::pattern_time_type::utc);
  log->set_level(config.log_level);
  log->flush_on(config.log_level);
  return log;
}

void prepare_process() {
  // Before any thread starts, so that all of them block these.
  kj::UnixEventPort::captureSignal(SIGINT);
  kj::UnixEventPort::captureSignal(SIGTERM);
  ::signal(SIGPIPE, SIG_IGN);
  ::umask(077);
  raise_open_files_limit();
  // With an arena for each thread, the pages that the catalog's cache pins in each add up to tens of
  // megabytes.
  ::mallopt(M_ARENA_MAX, 2);
}

kj::Promise<void> when_told_to_end(kj::AsyncIoContext& io) {
  return done(io.unixEventPort.onSignal(SIGINT).exclusiveJoin(io.unixEventPort.onSignal(SIGTERM)));
}

// Tells `ramet up`, once, how the start went.
class Report {
 public:
  explicit Report(int descriptor) : pipe_(descriptor) {
    if (pipe_) {
      check(::fcntl(descriptor, F_SETFD, FD_CLOEXEC), "use descriptor ", descriptor);
    }
  }

  void tell(std::string_view outcome) {
    if (const File pipe = std::move(pipe_)) {
      write_all(pipe.get(), bytes_of(outcome));
    }
  }

 private:
  File pipe_;
};

// Takes the gateway's port, if there is to be one, and completes its URL.
File bind_gateway(Config& config) {
  if (!config.gateway.address) {
    return {};
  }
  File listener = bind_lasting_port(*config.gateway.address, config.node.home / "gateway.port");
  if (config.node.preview_url.empty()) {
    config.node.preview_url =
        concat(config.gateway.certificate.empty() ? "http" : "https", "://localhost:", port_of(listener));
  }
  return listener;
}

kj::Own<HttpGateway> serve_previews(kj::AsyncIoContext& io, const Config& config, File listener,
                                    previews::Previews::Client previews, const Log& log) {
  if (!listener) {
    return {};
  }
  log->info("previews are on TCP port {}", port_of(listener));
  return kj::heap<HttpGateway>(io, std::move(listener), config.gateway,
                               PreviewSite::parse(config.node.preview_url), kj::mv(previews), log);
}

void run_on_kvm(Config config, const KvmSupport& kvm, const Log& log, Report& report) {
  File listener = bind_gateway(config);
  NodeSettings settings = complete_settings(config);
  settings.host_kind = kvm.kind == KvmSupport::Kind::kHardware ? "hardware KVM" : "software KVM";
  Runtime runtime(settings, log);
  serve_until_done(runtime, config.cluster, [&](kj::AsyncIoContext& io, Offerings offered) {
    auto frontend = kj::heap<Frontend>(io, settings.home, config.tcp, offered.gateway, log);
    auto previews = serve_previews(io, config, std::move(listener), offered.previews, log);
    log->info("{} is up, on {}", runtime.services().catalog.node_id(), settings.host_kind);
    report.tell(kReady);
    return when_told_to_end(io).attach(kj::mv(frontend), kj::mv(previews));
  });
}

void run_inside_emulated_host(const Config& config, const Log& log) {
  NodeSettings settings = complete_settings(config);
  settings.host_kind = "emulated host";
  Runtime runtime(settings, log);
  ClusterSettings cluster = config.cluster;
  cluster.outer_loopback = kOuterLoopback;
  serve_until_done(runtime, cluster, [&](kj::AsyncIoContext& io, Offerings offered) {
    auto outside = connect_to_outside(io, offered.gateway, offered.previews);
    // VMs can't outlive the emulated host.
    auto suspended =
        outside->when_closed().then([&] { return done(runtime.ask<msg::Done>(Message<msg::SuspendAll>())); });
    return suspended.attach(kj::mv(outside));
  });
}

void run_around_emulated_host(Config config, const File& home_lock, const Log& log, Report& report) {
  File listener = bind_gateway(config);
  auto io = kj::setupAsyncIo();
  EmulatedHost host(io, config, home_lock, log);
  const Frontend frontend(io, config.node.home, config.tcp, host.gateway(), log);
  const auto previews = serve_previews(io, config, std::move(listener), host.previews(), log);
  log->info("the node is up, in the emulated host");
  report.tell(kReady);
  host.when_ended().exclusiveJoin(when_told_to_end(io)).wait(io.waitScope);
}

}  // namespace

int run_node(const fs::path& home, const NodeOptions& options) {
  Report report(options.ready_descriptor);
  try {
    prepare_process();
    const Config config = load_config(home, options.config_file);
    make_home(home);
    const File lock = lock_home(home, LOCK_NB);
    if (!lock) {
      fail(ErrorCode::WRONG_STATE, "another node runs in ", home.string());
    }
    const Log log = make_log(config, options);
    const KvmSupport kvm = probe_kvm(config.node.kvm_device);
    if (needs_emulation(config, kvm)) {
      log->info("starting the emulated host: {}", kvm.finding);
      run_around_emulated_host(config, lock, log, report);
    } else if (options.inside_emulated_host) {
      run_inside_emulated_host(config, log);
    } else {
      run_on_kvm(config, kvm, log, report);
    }
    log->info("the node has ended");
    return EXIT_SUCCESS;
  } catch (...) {
    const Failure failure = current_failure();
    report.tell(failure.message);
    say(failure.message);
    return EXIT_FAILURE;
  }
}

}  // namespace ramet::cli
