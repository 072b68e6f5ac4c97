// `ramet ls`, `ramet tree` and `ramet ps`.
#include <algorithm>
#include <iostream>
#include <map>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/listing.h"
#include "ramet/cli/specs/spec_options.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

struct ListOptions {
  bool snapshots = false;
  std::vector<api::VmState> states;
  std::vector<std::string> labels;
};

using Member = Message<api::TreeMember>;

Row row_of(api::VmInfo::Reader vm) {
  const auto size = vm.getSize();
  return {vm.getId(),
          vm.getTenant(),
          std::string(enum_name(vm.getState())),
          std::string(enum_name(vm.getPolicy().getPersistence())),
          concat(size.getCpus()),
          format_bytes(size.getMemoryBytes()),
          format_bytes(size.getDiskBytes()),
          vm.getDevPort() == 0 ? "" : concat(vm.getDevPort()),
          format_time(vm.getCreatedUnixNanos()),
          vm.getParent(),
          vm.getName()};
}

Row row_of(api::SnapshotInfo::Reader snapshot) {
  const auto size = snapshot.getSize();
  return {snapshot.getId(),
          snapshot.getTenant(),
          snapshot.getVm(),
          snapshot.getHasMemory() ? format_bytes(size.getMemoryBytes()) : "none",
          format_bytes(size.getDiskBytes()),
          format_time(snapshot.getCreatedUnixNanos()),
          snapshot.getName()};
}

Row row_of(api::CommandInfo::Reader command) {
  return {command.getId(), command.getRunning() ? "running" : "ended", command.getAttached() ? "yes" : "no",
          command.getSummary()};
}

void list_vms(Client& client, const ListOptions& options, Format format) {
  const auto make_request = [&] {
    auto request = client.tenant().listVmsRequest();
    request.setStates(kj::arrayPtr(options.states.data(), options.states.size()));
    fill_labels(request.initLabels(options.labels.size()), options.labels);
    return request;
  };
  const auto vms =
      fetch_all<api::VmInfo>(client, make_request, [](const auto& page) { return page.getVms(); });
  print_list(
      vms,
      {"ID", "TENANT", "STATE", "PERSISTENCE", "CPUS", "MEMORY", "DISK", "PORT", "CREATED", "PARENT", "NAME"},
      row_of, format);
}

void list_snapshots(Client& client, const ListOptions& options, Format format) {
  const auto make_request = [&] {
    auto request = client.tenant().listSnapshotsRequest();
    fill_labels(request.initLabels(options.labels.size()), options.labels);
    return request;
  };
  const auto snapshots = fetch_all<api::SnapshotInfo>(client, make_request,
                                                      [](const auto& page) { return page.getSnapshots(); });
  print_list(snapshots, {"ID", "TENANT", "VM", "MEMORY", "DISK", "CREATED", "NAME"}, row_of, format);
}

std::string_view state_of(const Member& member) {
  return member->isDeleted() ? "deleted" : enum_name(member->getState());
}

void draw_tree(const std::vector<Member>& members) {
  struct Line {
    const Member* member;
    std::string branch;
    std::string indent;  // Of its children.
  };
  std::map<std::string_view, std::vector<const Member*>> children;
  for (const Member& member : members) {
    children[view(member->getParent())].push_back(&member);
  }
  std::vector<Line> stack;
  std::for_each(children[""].rbegin(), children[""].rend(),
                [&](const Member* root) { stack.push_back({root, "", ""}); });
  while (!stack.empty()) {
    const Line line = stack.back();
    stack.pop_back();
    const Member& member = *line.member;
    std::cout << line.branch << view(member->getId()) << "  " << state_of(member)
              << (member->getName().size() > 0 ? concat("  ", view(member->getName())) : "")
              << (member->getPauseNanos() > 0
                      ? "  (parent paused " + format_pause(member->getPauseNanos()) + ")"
                      : "")
              << "\n";
    const auto& own = children[view(member->getId())];
    for (auto child = own.rbegin(); child != own.rend(); ++child) {
      const bool last = child == own.rbegin();
      stack.push_back({*child, line.indent + (last ? "└─ " : "├─ "), line.indent + (last ? "   " : "│  ")});
    }
  }
}

void list(Client& client, const ListOptions& options, Format format) {
  (options.snapshots ? list_snapshots : list_vms)(client, options, format);
}

void list_commands(Client& client, const std::string& vm, Format format) {
  std::vector<Message<api::CommandInfo>> commands;
  const auto listed = client.call(client.vm(vm).listCommandsRequest());
  for (const auto command : listed.getCommands()) {
    commands.emplace_back(command);
  }
  print_list(commands, {"ID", "STATE", "ATTACHED", "COMMAND"}, row_of, format);
}

void tree(Client& client, const std::string& vm, Format format) {
  auto handle = client.vm(vm);
  const auto members = fetch_all<api::TreeMember>(
      client, [&] { return handle.treeRequest(); }, [](const auto& page) { return page.getMembers(); });
  if (format == Format::kText) {
    draw_tree(members);
    return;
  }
  Json array = Json::array();
  for (const Member& member : members) {
    array.push_back({{"id", view(member->getId())},
                     {"name", text_or_null(member->getName())},
                     {"state", state_of(member)},
                     {"parent", text_or_null(member->getParent())},
                     {"pause_nanos", member->getPauseNanos()}});
  }
  print(array);
}

}  // namespace

void add_lists(Parser& parser) {
  auto& options = parser.hold<ListOptions>();
  parser.add("ls", "List the VMs: a table on a terminal, or else their ids")
      .flag("--snapshots", options.snapshots, "List the snapshots instead")
      .option("--state", "STATE,...", options.states, parse_states, "Only those in one of these states")
      .excludes("--snapshots")
      .labels(options.labels, "Only those with this label; may be repeated")
      .calls([&](Client& client, Format format) { list(client, options, format); });
  parser.add("tree", "Show a VM's fork tree").calls_vm(tree);
  parser.add("ps", "List a VM's commands: a table on a terminal, or else their ids").calls_vm(list_commands);
}

}  // namespace ramet::cli
