// The routes of snapshots, and of templates that exist.

#include "ramet/api/e2b/rest.h"
#include "ramet/api/e2b/templates.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::e2b {
namespace {

using SnapshotInfo = Message<api::SnapshotInfo>;

// One that has a name is known by that, so its id stays good when a later one replaces it.
Json describe_snapshot(api::SnapshotInfo::Reader snapshot) {
  const TemplateName name = Edition::of(snapshot).name;
  return {{"snapshotID", name.name.empty() ? std::string(snapshot.getId()) : name.text()},
          {"names", name.name.empty() ? Json::array() : Json::array({name.text()})}};
}

Async<Snapshots> require_editions(RestCall& call, TemplateName name) {
  const Snapshots editions = co_await find_editions(call.caller.tenant, name);
  if (editions.empty()) {
    fail(ErrorCode::NOT_FOUND, "template '", printable(name.tag.empty() ? name.name : name.text()),
         "' not found");
  }
  co_return editions;
}

Async<void> store_disk_of(RestCall& call, api::Vm::Client fork, Edition edition, SnapshotInfo& snapshot) {
  co_await fork.stopRequest().send();
  snapshot = co_await store_edition(call.caller.tenant, fork, edition);
}

}  // namespace

Async<Answer> take_snapshot(RestCall& call) {
  Edition edition;
  if (const std::string name = call.request.text("name"); !name.empty()) {
    edition.name = TemplateName::parse(name);
    edition.name.require_valid();
  }
  const bool keeps_memory = call.request.flag("memory").value_or(true);
  call.request.finish();
  FoundSandbox found = co_await find_sandbox(call.caller.tenant, call.ids[0]);
  edition.build = new_build_id();
  edition.sandbox = found.sandbox.id();
  edition.defaults = found.sandbox.settings.defaults;
  SnapshotInfo snapshot;
  if (keeps_memory) {
    snapshot = co_await store_edition(call.caller.tenant, found.vm, edition);
  } else {
    // A fork is shut down in its place.
    auto forked = co_await found.vm.forkRequest().send();
    api::Vm::Client fork = forked.getForks()[0].getVm();
    co_await then_delete(fork, store_disk_of(call, fork, edition, snapshot));
  }
  co_return Answer{201, describe_snapshot(*snapshot)};
}

Async<Answer> list_snapshots(RestCall& call) {
  const std::string sandbox = call.exchange.query("sandboxID");
  const TemplateName name = TemplateName::parse(call.exchange.query("name"));
  const size_t limit = page_size_of(call.exchange);
  TextMap labels;
  labels.insert(own_label());
  Answer answer{200, Json::array()};
  std::string cursor = call.exchange.query("nextToken");
  do {
    auto request = call.caller.tenant.listSnapshotsRequest();
    request.setCursor(cursor);
    request.setLimit(limit - answer.content.size());
    fill_labels(request.initLabels(labels.size()), labels);
    auto page = co_await request.send();
    for (const auto snapshot : page.getSnapshots()) {
      const Edition edition = Edition::of(snapshot);
      if (!edition.sandbox.empty() && (sandbox.empty() || sandbox == edition.sandbox) &&
          (name.name.empty() || name.name == edition.name.name) &&
          (name.tag.empty() || name.tag == edition.name.tag)) {
        answer.content.push_back(describe_snapshot(snapshot));
      }
    }
    cursor = page.getNextCursor();
  } while (!cursor.empty() && answer.content.size() < limit);
  if (!cursor.empty()) {
    call.exchange.add_field("X-Next-Token", cursor);
  }
  co_return answer;
}

Async<Answer> delete_template(RestCall& call) {
  if (is_whole_id(SnapshotKind::kPrefix, call.ids[0])) {
    auto request = call.caller.tenant.getSnapshotRequest();
    request.setIdOrName(call.ids[0]);
    co_await request.send().getSnapshot().deleteRequest().send();
  } else {
    const TemplateName name = TemplateName::parse(call.ids[0]);
    const Snapshots editions = co_await require_editions(call, name);
    co_await delete_snapshots(call.caller.tenant, editions);
  }
  co_return Answer();
}

Async<Answer> show_alias(RestCall& call) {
  const TemplateName name = TemplateName::parse(call.ids[0]);
  if (!is_built_in(name.name)) {
    co_await require_editions(call, name);
  }
  Answer answer{200};
  answer.content["templateID"] = name.name;
  answer.content["public"] = is_built_in(name.name);
  co_return answer;
}

Async<Answer> list_tags(RestCall& call) {
  TemplateName name = TemplateName::parse(call.ids[0]);
  name.tag.clear();
  const Snapshots editions = co_await require_editions(call, name);
  Answer answer{200, Json::array()};
  for (const SnapshotInfo& snapshot : editions) {
    const Edition edition = Edition::of(*snapshot);
    Json& tag = answer.content.emplace_back();
    tag["tag"] = edition.name.tag;
    tag["buildID"] = edition.build;
    tag["createdAt"] = format_time(snapshot->getCreatedUnixNanos());
  }
  co_return answer;
}

// A snapshot's labels can't change, so each tag gets a snapshot of its own. They share their layers.
Async<Answer> assign_tags(RestCall& call) {
  TemplateName target = TemplateName::parse(call.request.text("target"));
  target.tag = target.tag.empty() ? kDefaultTag : target.tag;
  const std::vector<std::string> tags = take_tags(call.request, target.name);
  call.request.finish();
  const Snapshots editions = co_await require_editions(call, target);
  const Edition edition = Edition::of(*editions.back());
  auto request = call.caller.tenant.createRequest();
  make_temporary(request.getSpec());
  request.getSpec().getPolicy().getEgress().getValue().setNone();
  request.getSpec().setSnapshot(editions.back()->getId());
  auto created = co_await request.send();
  api::Vm::Client vm = created.getVm();
  co_await then_delete(vm, store_under_tags(call.caller.tenant, vm, edition, tags));
  Answer answer{201};
  answer.content["buildID"] = edition.build;
  answer.content["tags"] = tags;
  co_return answer;
}

Async<Answer> remove_tags(RestCall& call) {
  TemplateName name = TemplateName::parse(call.request.text("name"));
  name.tag.clear();
  const std::vector<std::string> tags = take_tags(call.request, name.name);
  call.request.finish();
  Snapshots editions = co_await require_editions(call, name);
  std::erase_if(editions, [&](const SnapshotInfo& each) {
    return std::ranges::count(tags, Edition::of(*each).name.tag) == 0;
  });
  co_await delete_snapshots(call.caller.tenant, editions);
  co_return Answer();
}

}  // namespace ramet::e2b
