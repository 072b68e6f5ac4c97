// The Fleet of actors/fleet.h, which needs a client and a node's configuration, and so can't be beside it.

#include <future>

#include "ramet/actors/core/messaging.h"
#include "ramet/actors/fleet/hub.h"
#include "ramet/api/client/client.h"
#include "ramet/node/node_host.h"

namespace ramet::fleet {
namespace {

// A node on a thread of its own, so that it changes nothing about any of the program's.
class NodeThread {
 public:
  NodeThread(caf::actor_system& system, const NodeOptions& options) {
    auto started = start_.get_future();
    thread_ =
        std::jthread([this, &system, options](const std::stop_token& stop) { run(system, options, stop); });
    if (const auto failure = started.get()) {
      fail(failure->code, failure->message);
    }
  }

 private:
  void run(caf::actor_system& system, const NodeOptions& options, const std::stop_token& stop) {
    block_signals();
    Log log = options.log;
    bool has_started = false;
    const auto until_stopped = [&](kj::AsyncIoContext& /*io*/) {
      has_started = true;
      start_.set_value(std::nullopt);
      return when_stopped(stop);
    };
    try {
      Config config = load_config(fs::absolute(options.home), options.config_file);
      config.programs = options.programs;
      const File lock = take_home(config.node.home);
      log = log ? log : make_log(config, LogPlace::kFile);
      host_node(config, lock, {system, log, until_stopped});
    } catch (...) {
      if (has_started) {
        log->error("the node has failed: {}", current_failure().message);
      } else {
        start_.set_value(current_failure());
      }
    }
  }

  std::promise<std::optional<Failure>> start_;  // KJ's exceptions must end on the thread that threw them.
  std::jthread thread_;
};

}  // namespace

struct Fleet::Parts {
  std::optional<NodeThread> node;
  std::optional<Actors> actors;
};

caf::expected<Fleet> Fleet::connect(caf::actor_system& system, const Address& address) try {
  auto parts = std::make_unique<Parts>();
  parts->actors.emplace(
      system, dialling({address.home, address.address, address.token, address.ca_file, address.tenant}));
  return Fleet(std::move(parts));
} catch (...) {
  return to_caf(current_failure());
}

caf::expected<Fleet> Fleet::spawn_node(caf::actor_system& system, const NodeOptions& options) try {
  if (options.home.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "a node needs a home: the directory for its state");
  }
  // The umask is the program's, so only the directory keeps others from the node's socket and files.
  const fs::perms others = fs::perms::group_all | fs::perms::others_all;
  if (fs::exists(options.home) && (fs::status(options.home).permissions() & others) != fs::perms::none) {
    fail(ErrorCode::INVALID_ARGUMENT, fs::path(options.home).string(),
         " is open to other users; `chmod 700` it");
  }
  auto parts = std::make_unique<Parts>();
  parts->node.emplace(system, options);
  parts->actors.emplace(system, dialling({fs::absolute(options.home)}));
  return Fleet(std::move(parts));
} catch (...) {
  return to_caf(current_failure());
}

Fleet::Fleet(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Fleet::Fleet(Fleet&& other) noexcept = default;
Fleet& Fleet::operator=(Fleet&& other) noexcept = default;
Fleet::~Fleet() = default;

const FleetActor& Fleet::actor() const {
  return parts_->actors.value().fleet();
}

}  // namespace ramet::fleet
