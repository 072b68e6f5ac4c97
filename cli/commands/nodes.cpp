// `ramet nodes`, `console`, `migrate`, `drain`, `forget` and `certify`.
#include <chrono>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/cli/listing.h"
#include "ramet/node/certificates.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::string describe_drain(api::MemberInfo::Reader node) {
  if (!node.getDraining() || node.getDrained()) {
    return node.getDrained() ? ", drained" : "";
  }
  const auto drain = node.getDrain();
  return concat(", draining", drain.getProblem().size() > 0 ? " (stuck)"
                              : node.hasDrain()             ? concat(" (", drain.getLeft(), " left)")
                                                            : "");
}

Row row_of(api::MemberInfo::Reader node) {
  const auto info = node.getInfo();
  const bool lacks_etcd = node.getReachable() && node.getAddress().size() > 0 && !node.getReachesEtcd();
  Row row = {
      node.getId(),
      concat(node.getReachable() ? "up" : "unreachable", describe_drain(node), lacks_etcd ? ", no etcd" : ""),
      node.getAddress().size() > 0 ? node.getAddress() : "-"};
  if (node.getReachable()) {
    row.insert(row.end(), {concat(info.getRunningVms()), format_bytes(info.getCommittedMemoryBytes()),
                           format_bytes(info.getAvailableMemoryBytes()), format_bytes(info.getStoredBytes()),
                           info.getHost(),
                           !info.hasBucket()                          ? "-"
                           : info.getBucket().getProblem().size() > 0 ? "failing"
                                                                      : describe_lag(info.getBucket())});
  }
  row.resize(9, "-");
  return row;
}

std::string describe(api::MigrationProgress::Reader progress) {
  if (progress.getPhase() != api::MigrationProgress::Phase::COPYING) {
    return concat("handing over to ", view(progress.getTarget()));
  }
  return concat(
      "round ", progress.getRounds(), ": ", format_bytes(progress.getSentBytes()), " of ",
      format_bytes(progress.getTotalBytes()), " sent",
      progress.getSlowdown() > 1 ? concat(", with the guest slowed to 1/", progress.getSlowdown()) : "");
}

std::string describe(api::DrainProgress::Reader progress) {
  return concat(progress.getMoved(), " moved, ", progress.getLeft(), " left");
}

// A line a second, at most.
template <typename Interface>
class Watcher final : public Interface::Server {
  kj::Promise<void> update(typename Interface::Server::UpdateContext context) override {
    if (const auto now = Clock::now(); now >= next_) {
      next_ = now + std::chrono::seconds(1);
      say(describe(context.getParams().getProgress()));
    }
    return kj::READY_NOW;
  }

  Clock::time_point next_;
};

void list_nodes(Client& client, Format format) {
  const auto response = client.call(client.admin().listNodesRequest());
  const auto nodes = items_of(response.getNodes());
  print_list<api::MemberInfo>(
      {nodes.begin(), nodes.end()},
      {"ID", "STATE", "ADDRESS", "RUNNING", "COMMITTED", "AVAILABLE", "STORED", "HOST", "BUCKET"}, row_of,
      format);
}

// With a new token for an administrator, unless it has no lifetime.
void print_console_url(Client& client, std::optional<std::chrono::milliseconds> lifetime, Format format) {
  std::string url = client.call(client.node().infoRequest()).getInfo().getConsoleUrl();
  if (url.empty()) {
    fail(ErrorCode::WRONG_STATE, "this node serves no console; set console.listen");
  }
  url += "/";
  if (lifetime) {
    auto request = client.tenant().createTokenRequest();
    request.getScope().setAdmin();
    request.setLifetimeMillis(lifetime->count());
    request.setDescription("for the console");
    const auto made = client.call(request);
    say(describe_new(made.getInfo()));
    // A browser doesn't send this part.
    url += concat("#token=", view(made.getSecret()));
  }
  if (format == Format::kJson) {
    print({{"url", url}});
  } else {
    std::cout << url << "\n";
  }
}

// Without a node, to the best.
void migrate(Client& client, const std::string& vm, const std::string& node, Format format) {
  auto request = client.admin().migrateRequest();
  request.setVm(vm);
  request.setNode(node);
  request.setWatcher(kj::heap<Watcher<api::MigrationWatcher>>());
  const auto response = client.call(request);
  const auto progress = response.getProgress();
  say(concat(vm, " is on ", view(progress.getTarget()), ": ", format_bytes(progress.getSentBytes()), " sent",
             progress.getPauseNanos() > 0 ? ", paused for " + format_pause(progress.getPauseNanos()) : ""));
  if (format == Format::kJson) {
    print({{"vm", to_json(response.getInfo())},
           {"rounds", progress.getRounds()},
           {"sent_bytes", progress.getSentBytes()},
           {"slowdown", progress.getSlowdown()},
           {"pause_nanos", progress.getPauseNanos()}});
  }
}

void cancel_migration(Client& client, const std::string& vm) {
  auto request = client.admin().cancelMigrationRequest();
  request.setVm(vm);
  client.call(request);
  say(vm + " stays where it is");
}

void drain(Client& client, const std::string& node, Format format) {
  auto request = client.admin().drainRequest();
  request.setNode(node);
  request.setWatcher(kj::heap<Watcher<api::DrainWatcher>>());
  const uint64_t moved = client.call(request).getProgress().getMoved();
  say(concat(node, " is empty, after ", moved, moved == 1 ? " move" : " moves",
             ". End it, and then run `ramet forget ", node, "`"));
  if (format == Format::kJson) {
    print({{"id", node}, {"moved", moved}});
  }
}

void undrain(Client& client, const std::string& node) {
  auto request = client.admin().undrainRequest();
  request.setNode(node);
  client.call(request);
  say(node + " takes VMs again");
}

Row row_of_rescued(api::Rescued::Reader thing) {
  if (thing.getNode().size() == 0) {
    return {thing.getId(), "-", "lost, since the bucket had no copy"};
  }
  const std::string age = format_age(std::chrono::nanoseconds(unix_nanos_now() - thing.getStateUnixNanos()));
  return {thing.getId(), thing.getNode(),
          thing.getStateUnixNanos() == 0 ? "as it was last sent"
          : thing.getWasRunning()        ? concat("back at its checkpoint, which is ", age, " old")
                                         : concat("as it was last sent, with a state that is ", age, " old")};
}

void forget_node(Client& client, const std::string& node, api::Admin::Contents contents, Format format) {
  auto request = client.admin().removeNodeRequest();
  request.setNode(node);
  request.setContents(contents);
  const auto response =
      call_patiently(client, request, "waiting until the node can't be running its VMs any more");
  Json things = Json::array();
  std::vector<Row> rows = {{"ID", "NODE", "STATE"}};
  for (const auto thing : response.getThings()) {
    things.push_back(to_json(thing));
    rows.push_back(row_of_rescued(thing));
  }
  if (format == Format::kJson) {
    print({{"id", node}, {"count", response.getCount()}, {"things", things}});
  } else if (!things.empty()) {
    print_table(rows);
  }
  say(concat(node, " has left the cluster",
             response.getCount() > things.size()
                 ? concat("; ", response.getCount() - things.size(), " more are not shown")
                 : ""));
}

}  // namespace

void add_nodes(Parser& parser) {
  parser.add("nodes", "List the cluster's nodes: a table on a terminal, or else their ids").calls(list_nodes);

  auto& lifetime = parser.hold<std::optional<std::chrono::milliseconds>>() = std::chrono::hours(12);
  auto& omits_token = parser.hold<bool>();
  parser.add("console", "Print the address of the web console, which logs you in")
      .option("--expires-in", "DURATION", lifetime, parse_duration, "Its token's lifetime (default: 12h)")
      .flag("--no-token", omits_token, "Make no token; the page then asks for one")
      .excludes("--expires-in")
      .calls([&](Client& client, Format format) {
        print_console_url(client, omits_token ? std::nullopt : lifetime, format);
      });

  auto& vm = parser.hold<std::string>();
  auto& node = parser.hold<std::string>();
  auto& undoes = parser.hold<bool>();
  parser.add("migrate", "Move a VM to another node, while it runs")
      .footer("Ctrl-C cancels it too.")
      .vm(vm)
      .option("--to", "NODE", node, parse_word, "From `ramet nodes` (default: the best one)")
      .flag("--cancel", undoes, "Cancel its migration")
      .excludes("--to")
      .calls([&](Client& client, Format format) {
        undoes ? cancel_migration(client, vm) : migrate(client, vm, node, format);
      });
  parser.add("drain", "Move all VMs, snapshots and repositories off a node")
      .footer("The drain goes on after Ctrl-C. Run the command again to follow it.")
      .argument("NODE", node, "From `ramet nodes`")
      .flag("--undo", undoes, "End the drain, and let the node take VMs again")
      .calls([&](Client& client, Format format) {
        undoes ? undrain(client, node) : drain(client, node, format);
      });

  auto& abandons = parser.hold<bool>();
  parser.add("forget", "Remove a node that is down, and give the others what the bucket has of it")
      .argument("NODE", node, "From `ramet nodes`")
      .flag("--abandon", abandons,
            "Give up its VMs, snapshots and repositories of which no bucket has a whole copy")
      .calls([&](Client& client, Format format) {
        forget_node(client, node, abandons ? api::Admin::Contents::ABANDON : api::Admin::Contents::NONE,
                    format);
      });

  auto& directory = parser.hold<std::string>();
  auto& hosts = parser.hold<std::vector<std::string>>();
  parser.add("certify", "Make a node's certificate, and the cluster's authority if need be")
      .footer(
          "Prints the folder to give that host as cluster.certificates. The authority's key stays in "
          "DIRECTORY.")
      .option("DIRECTORY", "TEXT", directory, parse_word, "Where the authority is kept")
      .required()
      .arguments("HOST", hosts, "The node's names and addresses")
      .json_means("No effect")
      .runs([&] { std::cout << certify(directory, hosts).string() << "\n"; });
}

}  // namespace ramet::cli
