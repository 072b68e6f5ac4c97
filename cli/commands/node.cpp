// `ramet node`.
#include <kj/async-unix.h>
#include <malloc.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <csignal>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/node/home.h"
#include "ramet/node/node_host.h"
#include "ramet/node/own_system.h"

namespace ramet::cli {
namespace {

struct NodeOptions {
  fs::path config_file;
  fs::path home;              // From `up`: in place of RAMET_HOME.
  int ready_descriptor = -1;  // From `up`: log to a file, and report here.
  std::string jail_group;     // Unless the configuration has one.
  bool inside_emulated_host = false;
};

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

LogPlace log_place(const NodeOptions& options) {
  if (options.inside_emulated_host) {
    return LogPlace::kEmulatedHost;
  }
  return options.ready_descriptor >= 0 ? LogPlace::kFile : LogPlace::kErrors;
}

int run_node(const fs::path& home, const NodeOptions& options) {
  Report report(options.ready_descriptor);
  try {
    prepare_process();
    Config config = load_config(home, options.config_file);
    std::string& jail_group = config.node.jail.group;
    jail_group = jail_group.empty() ? options.jail_group : jail_group;
    const File lock = take_home(home);
    const Log log = make_log(config, log_place(options));
    OwnSystem system(config.node.is_clustered);
    const auto until_told = [&](kj::AsyncIoContext& io) {
      report.tell(kReady);
      ::sd_notify(0, "READY=1");
      return when_told_to_end(io);
    };
    if (options.inside_emulated_host) {
      host_inner_node(config, system.get(), log);
    } else {
      host_node(config, lock, {system.get(), log, until_told});
    }
    return EXIT_SUCCESS;
  } catch (...) {
    const Failure failure = current_failure();
    report.tell(failure.message);
    say(failure.message);
    return EXIT_FAILURE;
  }
}

}  // namespace

void add_node(Parser& parser) {
  auto& options = parser.hold<NodeOptions>();
  parser.add("node", "Run a node in the foreground")
      .option("--config", "FILE", options.config_file, std::identity(), kConfigHelp)
      .text("--jail-group", "GROUP", options.jail_group, "In place of an empty jail.group")
      .option("--home", "DIRECTORY", options.home, std::identity(), "")
      .hidden()
      .option("--ready-descriptor", "N", options.ready_descriptor, parse_count, "")
      .hidden()
      .flag("--inside-emulated-host", options.inside_emulated_host, "")
      .hidden()
      .runs([&] { return run_node(options.home.empty() ? parser.target().home : options.home, options); });
}

}  // namespace ramet::cli
