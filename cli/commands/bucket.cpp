// `ramet sync`, and what other commands say of the bucket.
#include "ramet/cli/commands/commands.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

constexpr auto kProgressInterval = 2 * kj::SECONDS;

Async<void> follow_sending(Client& client) {
  for (;;) {
    co_await client.io().provider->getTimer().afterDelay(kProgressInterval);
    const auto response = co_await client.admin().listNodesRequest().send();
    uint64_t unsent = 0;
    uint64_t sent_bytes = 0;
    for (const auto node : response.getNodes()) {
      unsent += node.getInfo().getBucket().getUnsent();
      sent_bytes += node.getInfo().getBucket().getSentBytes();
    }
    say(concat("VMs and other things with unsent changes: ", unsent, "; ", format_bytes(sent_bytes),
               " sent since the start"));
  }
}

// A VM that has nothing to fetch may yet move to a node that has.
Async<void> follow_fetching(Client& client, std::string vm) {
  for (;;) {
    co_await client.io().provider->getTimer().afterDelay(kProgressInterval / 2);
    const auto response = co_await client.vm(vm).infoRequest().send();
    if (!response.getInfo().hasBucket() || response.getInfo().getState() == api::VmState::RUNNING) {
      co_return;
    }
    if (const uint64_t missing = response.getInfo().getBucket().getMissingBytes(); missing > 0) {
      say(concat("fetching ", vm, " from the bucket: ", format_bytes(missing), " to go"));
    }
  }
}

kj::Promise<void> on_the_side(kj::Promise<void> work) {
  return work.eagerlyEvaluate([](kj::Exception&& /*the_call_itself_tells*/) {});
}

void sync_one(Client& client, const std::string& id) {
  if (const Thing thing = thing_named(client, id); thing == Thing::kVm) {
    client.call(client.vm(id).syncRequest());
  } else if (thing == Thing::kRepository) {
    client.call(client.repository(id).syncRequest());
  } else {
    client.call(client.snapshot(id).syncRequest());
  }
  say(id + " is in the bucket");
}

void sync_all(Client& client, bool thorough) {
  const auto progress = on_the_side(follow_sending(client));
  auto request = client.admin().syncRequest();
  request.setThorough(thorough);
  client.call(request);
  say("everything is in the bucket");
}

}  // namespace

kj::Promise<void> show_fetching(Client& client, const std::string& vm) {
  return on_the_side(follow_fetching(client, vm));
}

std::string describe_lag(api::BucketStatus::Reader bucket) {
  return bucket.getUnsent() == 0
             ? "up to date"
             : concat(bucket.getUnsent(), " unsent, ",
                      format_age(std::chrono::nanoseconds(bucket.getLagNanos())), " behind");
}

void add_sync(Parser& parser) {
  auto& ids = parser.hold<std::vector<std::string>>();
  auto& thorough = parser.hold<bool>();
  parser.add("sync", "Wait until the bucket has everything, with a checkpoint of each running VM")
      .optional_arguments("ID", ids, "Wait only for these VMs, snapshots or repositories")
      .flag("--thorough", thorough,
            "Also list the whole bucket, send again what it has lost, and remove stray objects")
      .excludes("ID")
      .json_means("No effect")
      .calls([&](Client& client, Format /*format*/) {
        std::ranges::for_each(ids, [&](const std::string& id) { sync_one(client, id); });
        if (ids.empty()) {
          sync_all(client, thorough);
        }
      });
}

}  // namespace ramet::cli
