// `ramet ls`, `ramet tree` and `ramet ps`.

#include <unistd.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "ramet/cli/commands.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

using Member = Message<api::TreeMember>;
using Row = std::vector<std::string>;

template <typename MakeRequest, typename Visit>
void for_each_page(Client& client, const MakeRequest& make_request, const Visit& visit) {
  std::string cursor;
  do {
    auto request = make_request();
    request.setCursor(cursor);
    request.setLimit(api::MAX_PAGE_SIZE);
    const auto page = client.call(request);
    visit(page);
    cursor = view(page.getNextCursor());
  } while (!cursor.empty());
}

void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size() + 2);
    }
  }
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      std::cout << std::left << std::setw(static_cast<int>(widths[column])) << row[column];
    }
    std::cout << "\n";
  }
}

Row row_of(api::VmInfo::Reader vm) {
  const auto size = vm.getSize();
  return {vm.getId(),
          std::string(enum_name(vm.getState())),
          std::string(enum_name(vm.getPolicy().getPersistence())),
          concat(size.getCpus()),
          format_bytes(size.getMemoryBytes()),
          format_bytes(size.getDiskBytes()),
          format_time(vm.getCreatedUnixNanos()),
          vm.getParent()};
}

Row row_of(api::SnapshotInfo::Reader snapshot) {
  const auto size = snapshot.getSize();
  return {snapshot.getId(),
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

// A table on a terminal, or else the ids.
template <typename Info>
void print_list(const std::vector<Message<Info>>& items, const Row& heading, Format format) {
  if (format == Format::kJson) {
    Json array = Json::array();
    for (const auto& item : items) {
      array.push_back(to_json(*item));
    }
    print(array);
  } else if (::isatty(STDOUT_FILENO) == 1) {
    std::vector<Row> rows = {heading};
    for (const auto& item : items) {
      rows.push_back(row_of(*item));
    }
    print_table(rows);
  } else {
    for (const auto& item : items) {
      std::cout << view(item->getId()) << "\n";
    }
  }
}

template <typename Info, typename List>
void append(std::vector<Message<Info>>& items, List list) {
  for (const auto item : list) {
    items.emplace_back(item);
  }
}

void list_vms(Client& client, const ListOptions& options, Format format) {
  const auto make_request = [&] {
    auto request = client.tenant().listVmsRequest();
    request.setStates(kj::arrayPtr(options.states.data(), options.states.size()));
    fill_labels(request.initLabels(options.labels.size()), options.labels);
    return request;
  };
  std::vector<Message<api::VmInfo>> vms;
  for_each_page(client, make_request, [&](const auto& page) { append(vms, page.getVms()); });
  print_list(vms, {"ID", "STATE", "PERSISTENCE", "CPUS", "MEMORY", "DISK", "CREATED", "PARENT"}, format);
}

void list_snapshots(Client& client, const ListOptions& options, Format format) {
  const auto make_request = [&] {
    auto request = client.tenant().listSnapshotsRequest();
    fill_labels(request.initLabels(options.labels.size()), options.labels);
    return request;
  };
  std::vector<Message<api::SnapshotInfo>> snapshots;
  for_each_page(client, make_request, [&](const auto& page) { append(snapshots, page.getSnapshots()); });
  print_list(snapshots, {"ID", "VM", "MEMORY", "DISK", "CREATED", "NAME"}, format);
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

}  // namespace

void list(Client& client, const ListOptions& options, Format format) {
  (options.snapshots ? list_snapshots : list_vms)(client, options, format);
}

void list_commands(Client& client, const std::string& vm, Format format) {
  std::vector<Message<api::CommandInfo>> commands;
  append(commands, client.call(client.vm(vm).listCommandsRequest()).getCommands());
  print_list(commands, {"ID", "STATE", "ATTACHED", "COMMAND"}, format);
}

void tree(Client& client, const std::string& vm, Format format) {
  std::vector<Member> members;
  auto handle = client.vm(vm);
  for_each_page(
      client, [&] { return handle.treeRequest(); },
      [&](const auto& page) { append(members, page.getMembers()); });
  if (format == Format::kText) {
    draw_tree(members);
    return;
  }
  Json array = Json::array();
  for (const Member& member : members) {
    array.push_back({{"id", view(member->getId())},
                     {"state", state_of(member)},
                     {"parent", text_or_null(member->getParent())},
                     {"pause_nanos", member->getPauseNanos()}});
  }
  print(array);
}

}  // namespace ramet::cli
