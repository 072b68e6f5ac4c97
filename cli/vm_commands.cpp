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

using Json = nlohmann::ordered_json;
using Member = Message<api::TreeMember>;

constexpr auto kPatience = 5 * kj::SECONDS;

void print(const Json& value) {
  std::cout << value.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

Json text_or_null(capnp::Text::Reader text) {
  return text.size() == 0 ? Json() : Json(view(text));
}

std::string format_time(int64_t unix_nanos) {
  const time_t seconds = unix_nanos / 1'000'000'000;
  tm parts{};
  return concat(std::put_time(::gmtime_r(&seconds, &parts), "%FT%TZ"));
}

std::string format_pause(uint64_t nanos) {
  return concat(std::fixed, std::setprecision(2), static_cast<double>(nanos) / 1e6, " ms");
}

Json to_json(api::VmInfo::Reader vm) {
  return {{"id", view(vm.getId())},
          {"state", enum_name(vm.getState())},
          {"reason", text_or_null(vm.getReason())},
          {"node", view(vm.getNode())},
          {"parent", text_or_null(vm.getParent())},
          {"tree", view(vm.getTree())},
          {"cpus", vm.getSize().getCpus()},
          {"memory_bytes", vm.getSize().getMemoryBytes()},
          {"disk_bytes", vm.getSize().getDiskBytes()},
          {"created", format_time(vm.getCreatedUnixNanos())},
          {"vmm_pid", vm.getVmmPid() == 0 ? Json() : Json(vm.getVmmPid())}};
}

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

template <typename... Cells>
void print_row(const Cells&... cells) {
  constexpr std::array kWidths = {23, 12, 6, 10, 10, 22, 0};
  size_t column = 0;
  ((std::cout << std::left << std::setw(kWidths.at(column++)) << cells), ...) << "\n";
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

void create(Client& client, const CreateOptions& options, Format format) {
  auto request = client.tenant().createRequest();
  auto spec = request.initSpec();
  if (options.cpus) {
    spec.getCpus().setCount(*options.cpus);
  }
  if (options.memory_bytes) {
    spec.getMemory().setBytes(*options.memory_bytes);
  }
  if (options.disk_bytes) {
    spec.getDisk().setBytes(*options.disk_bytes);
  }
  const auto reassure =
      client.io()
          .provider->getTimer()
          .afterDelay(kPatience)
          .then([] {
            say("still starting; if this is the first VM of its size, it boots, which can take a minute");
          })
          .eagerlyEvaluate(nullptr);
  const auto created = client.call(request);
  if (format == Format::kJson) {
    print(to_json(created.getInfo()));
  } else {
    std::cout << view(created.getInfo().getId()) << "\n";
  }
}

void fork(Client& client, const std::string& vm, uint32_t count, Format format) {
  auto request = client.vm(vm).forkRequest();
  request.setCount(count);
  const auto forked = client.call(request);
  Json forks = Json::array();
  for (const auto made : forked.getForks()) {
    if (format == Format::kJson) {
      forks.push_back(to_json(made.getInfo()));
    } else {
      std::cout << view(made.getInfo().getId()) << "\n";
    }
  }
  if (format == Format::kJson) {
    print({{"forks", forks}, {"pause_nanos", forked.getPauseNanos()}});
  } else {
    say(concat(vm, " paused for ", format_pause(forked.getPauseNanos())));
  }
}

void list(Client& client, Format format) {
  std::vector<Message<api::VmInfo>> vms;
  for_each_page(
      client, [&] { return client.tenant().listVmsRequest(); },
      [&](const auto& page) {
        for (const auto vm : page.getVms()) {
          vms.emplace_back(vm);
        }
      });
  if (format == Format::kJson) {
    Json array = Json::array();
    for (const auto& vm : vms) {
      array.push_back(to_json(*vm));
    }
    print(array);
  } else if (::isatty(STDOUT_FILENO) == 1) {
    print_row("ID", "STATE", "CPUS", "MEMORY", "DISK", "CREATED", "PARENT");
    for (const auto& vm : vms) {
      const auto size = vm->getSize();
      print_row(view(vm->getId()), enum_name(vm->getState()), size.getCpus(),
                format_bytes(size.getMemoryBytes()), format_bytes(size.getDiskBytes()),
                format_time(vm->getCreatedUnixNanos()), view(vm->getParent()));
    }
  } else {
    for (const auto& vm : vms) {
      std::cout << view(vm->getId()) << "\n";
    }
  }
}

void inspect(Client& client, const std::string& vm) {
  print(to_json(client.call(client.vm(vm).infoRequest()).getInfo()));
}

void tree(Client& client, const std::string& vm, Format format) {
  std::vector<Member> members;
  auto handle = client.vm(vm);
  for_each_page(
      client, [&] { return handle.treeRequest(); },
      [&](const auto& page) {
        for (const auto member : page.getMembers()) {
          members.emplace_back(member);
        }
      });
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

void logs(Client& client, const std::string& vm, Format format) {
  std::string text(view(bytes_of(client.call(client.vm(vm).readConsoleRequest()).getData())));
  std::erase(text, '\r');
  if (format == Format::kJson) {
    print({{"id", vm}, {"console", text}});
    return;
  }
  // The guest must not command the operator's terminal.
  std::replace_if(
      text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; },
      '?');
  std::cout << text;
}

int remove(Client& client, const std::vector<std::string>& vms, Format format) {
  Json deleted = Json::array();
  for (const std::string& vm : vms) {
    try {
      client.call(client.vm(vm).deleteRequest());
      deleted.push_back(vm);
    } catch (...) {
      say(current_failure().message);
    }
  }
  if (format == Format::kJson) {
    print({{"deleted", deleted}});
  }
  return deleted.size() == vms.size() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace ramet::cli
