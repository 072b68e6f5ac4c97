// `ramet up`, `ramet recover` and `ramet down`.
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>
#include <thread>

#include "ramet/actors/host/system/program.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/node/home.h"
#include "ramet/node/host.h"
#include "ramet/node/local_cluster.h"
#include "ramet/node/recovering.h"
#include "ramet/storage/bucket/objects/key.h"

namespace ramet::cli {
namespace {

// A node that was killed a moment ago still accepts connections.
bool answers(const fs::path& home) {
  try {
    auto io = kj::setupAsyncIo();
    Client client(io, {home});
    client.call(client.node().infoRequest());
    return true;
  } catch (const kj::Exception& exception) {
    return to_failure(exception).code != ErrorCode::UNAVAILABLE;
  }
}

// Returns whether a node serves this home. One that is starting or ending is waited for.
bool await_other_node(const fs::path& home) {
  constexpr std::chrono::minutes kPatience{30};
  const auto start = std::chrono::steady_clock::now();
  for (bool told = false;; told = true) {
    if (lock_home(home, LOCK_NB)) {
      return false;
    }
    if (answers(home)) {
      return true;
    }
    if (std::chrono::steady_clock::now() > start + kPatience) {
      fail(ErrorCode::UNAVAILABLE, "a node has held ", home / "node.lock", " for ", kPatience.count(),
           " minutes without answering, and nothing was changed; see ", log_path(home));
    }
    if (!told) {
      say("waiting for the node that is starting or ending in " + home.string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

std::string read_to_end(const File& pipe) {
  std::string text;
  std::array<char, 1024> buffer{};
  while (const ssize_t count =
             check(TEMP_FAILURE_RETRY(::read(pipe.get(), buffer.data(), buffer.size())), "read a pipe")) {
    text.append(buffer.data(), count);
  }
  return text;
}

void start_node(const fs::path& home, const fs::path& config_file) {
  const Config config = load_config(home, config_file);
  const KvmSupport kvm = probe_kvm(config.node.kvm_device);
  const bool emulated = needs_emulation(config, kvm);
  require_own_store(config, kvm);
  require_unused_bucket(config);
  const fs::path& key_file = config.node.bucket.key_file;
  const bool may_make_key = !config.node.bucket.url.empty() && !fs::exists(key_file);
  KJ_DEFER(if (may_make_key && fs::exists(key_file)) { say(storage::Key::advice_on(key_file)); });
  if (emulated) {
    say(concat(config.mode == HostMode::kAuto ? "no usable KVM, so using" : "using",
               " the emulated host, which is slow; `ramet doctor` says more"));
  }
  // Here, where its progress is seen. The node finds it in the cache.
  if (emulated || !config.image.empty()) {
    build_image(config);
  }

  Pipe report = make_pipe();
  const File log = File::open(log_path(home), O_WRONLY | O_CREAT | O_APPEND);
  Program node{{own_program(), "node", "--ready-descriptor", std::to_string(report.write_end.get())}};
  if (!config_file.empty()) {
    node.argv.insert(node.argv.end(), {"--config", fs::absolute(config_file)});
  }
  node.argv.insert(node.argv.end(), {"--home", fs::absolute(home)});
  node.errors = log.get();
  node.inherited = {report.write_end.get()};
  node.own_session = true;
  const pid_t pid = node.start();
  report.write_end = {};

  if (const std::string outcome = read_to_end(report.read_end); outcome != kReady) {
    wait_for_process(pid);
    fail(ErrorCode::INTERNAL, outcome.empty() ? "the node ended; see " + log_path(home).string() : outcome);
  }
}

Message<api::NodeInfo> bring_up(const fs::path& home, const fs::path& config_file) {
  const bool was_up = await_other_node(home);
  if (!was_up) {
    start_node(home, config_file);
  }
  auto io = kj::setupAsyncIo();
  Client client(io, {home});
  Message<api::NodeInfo> info(client.call(client.node().infoRequest()).getInfo());
  say(concat(view(info->getId()), was_up ? " is already up in " : " is up in ", home.string()));
  if (info->getBucket().getProblem().size() > 0) {
    say(concat("nothing reaches the bucket: ", view(info->getBucket().getProblem())));
  }
  if (was_up && !config_file.empty()) {
    say("it keeps its settings until `ramet down`");
  }
  return info;
}

void bring_down(const Target& target) {
  const bool local = target.address.empty();
  if (local && !(fs::exists(target.home) && await_other_node(target.home))) {
    say("no node runs in " + target.home.string());
    return;
  }
  {
    auto io = kj::setupAsyncIo();
    Client client(io, target);
    auto node = client.node();
    const Message<api::NodeInfo> before(client.call(node.infoRequest()).getInfo());
    if (const uint32_t running = before->getRunningVms(); running > 0) {
      say(concat("suspending ", running, running == 1 ? " VM" : " VMs"));
    }
    if (const auto ended = client.call(node.shutDownRequest()); ended.getBucketProblem().size() > 0) {
      say(concat("the bucket lacks the latest changes: ", view(ended.getBucketProblem())));
    }
  }
  if (local) {
    lock_home(target.home, 0);
  }
  say("the node is down");
}

void report_recovered(const fs::path& home) {
  auto io = kj::setupAsyncIo();
  Client client(io, {home});
  uint64_t vms = 0;
  std::string cursor;
  do {
    auto request = client.tenant().listVmsRequest();
    request.setCursor(cursor);
    request.setLimit(api::MAX_PAGE_SIZE);
    const auto page = client.call(request);
    vms += page.getVms().size();
    cursor = page.getNextCursor();
  } while (!cursor.empty());
  say(concat("recovered ", vms, vms == 1 ? " VM" : " VMs",
             ", with the snapshots, images, repositories, tenants and tokens; ",
             "each VM is fetched when it is first used"));
}

void up(const Target& target, const fs::path& config_file, std::optional<uint32_t> nodes, Format format,
        storage::Recovery recovery = storage::Recovery::kNone) {
  const fs::path& home = target.home;
  if (nodes && (*nodes < 1 || *nodes > kMaxLocalNodes)) {
    fail(ErrorCode::INVALID_ARGUMENT, "--nodes must be from 1 to ", kMaxLocalNodes);
  }
  make_home(home);
  // Two of these at once take turns.
  const File turn = File::open(home, O_DIRECTORY);
  check(::flock(turn.get(), LOCK_EX), "lock ", home);
  if (recovery != storage::Recovery::kNone) {
    begin_recovery(load_config(home, config_file), recovery);
  }
  if (nodes) {
    if (!fs::exists(home / kOverlayFile) && await_other_node(home)) {
      fail(ErrorCode::WRONG_STATE, "a single node runs in ", home.string(),
           "; after `ramet down` it can join with its VMs");
    }
    prepare_local_cluster(home, config_file, *nodes);
  }
  start_local_etcd(home);
  const auto info = bring_up(home, config_file);
  for (const fs::path& other : other_local_homes(home)) {
    bring_up(other, config_file);
  }
  if (recovery != storage::Recovery::kNone) {
    report_recovered(home);
  }
  if (format == Format::kJson) {
    print({{"id", view(info->getId())},
           {"version", view(info->getVersion())},
           {"host", view(info->getHost())}});
  }
}

void down(const Target& target) {
  bring_down(target);
  if (target.address.empty()) {
    for (const fs::path& other : other_local_homes(target.home)) {
      bring_down({other});
    }
    stop_local_etcd(target.home);
  }
}

}  // namespace

void add_daemon(Parser& parser) {
  auto& config = parser.hold<std::string>();
  auto& nodes = parser.hold<std::optional<uint32_t>>();
  parser.add("up", "Start a node in the background, and return when it is ready")
      .text("--config", "FILE", config, kConfigHelp)
      .option("--nodes", "N", nodes, parse_count,
              "Start etcd and a cluster of so many nodes on this host, to try it")
      .runs([&] { up(parser.target(), config, nodes, parser.format()); });
  auto& abandons = parser.hold<bool>();
  parser.add("recover", "Start a node in an empty home, with all that the bucket has")
      .footer(
          "The nodes that had the bucket can use it no more, and their VMs stand still. To rehearse this, "
          "copy the "
          "bucket's objects to another prefix first.")
      .text("--config", "FILE", config, kConfigHelp)
      .option("--nodes", "N", nodes, parse_count, "Start etcd and a cluster of so many nodes on this host")
      .flag("--abandon", abandons, "Go on without what is damaged or missing; the node's log names it")
      .runs([&] {
        up(parser.target(), config, nodes, parser.format(),
           abandons ? storage::Recovery::kSkippingDamage : storage::Recovery::kWhole);
      });

  parser.add("down", "Suspend the node's VMs, and end it").runs([&] { down(parser.target()); });
}

}  // namespace ramet::cli
