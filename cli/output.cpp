#include "ramet/cli/output.h"

#include <iomanip>
#include <nlohmann/json.hpp>

#include "ramet/schema/egress.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

template <typename Info>
void print_id_or_json(Info info, Format format) {
  if (format == Format::kJson) {
    print(to_json(info));
  } else {
    std::cout << view(info.getId()) << "\n";
  }
}

}  // namespace

void say(const std::string& line) {
  std::cerr << "ramet: " + line + "\n";
}

void print(const Json& value) {
  std::cout << value.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

void print_on_one_line(const Json& value) {
  std::cout << value.dump(-1, ' ', false, Json::error_handler_t::replace) << "\n";
}

void print_new(api::VmInfo::Reader vm, Format format) {
  print_id_or_json(vm, format);
}

void print_new(api::SnapshotInfo::Reader snapshot, Format format) {
  print_id_or_json(snapshot, format);
}

std::string format_time(int64_t unix_nanos) {
  const time_t seconds = unix_nanos / 1'000'000'000;
  tm parts{};
  return concat(std::put_time(::gmtime_r(&seconds, &parts), "%FT%TZ"));
}

std::string format_pause(uint64_t nanos) {
  return concat(std::fixed, std::setprecision(2), static_cast<double>(nanos) / 1e6, " ms");
}

Json text_or_null(capnp::Text::Reader text) {
  return text.size() == 0 ? Json() : Json(view(text));
}

Json to_json(capnp::List<api::Label>::Reader labels) {
  Json object = Json::object();
  for (const auto label : labels) {
    object[label.getKey().cStr()] = view(label.getValue());
  }
  return object;
}

Json to_json(api::VmInfo::Reader vm) {
  const auto policy = vm.getPolicy();
  const auto egress = to_words(policy.getEgress());
  return {{"id", view(vm.getId())},
          {"state", enum_name(vm.getState())},
          {"cause", enum_name(vm.getCause())},
          {"reason", text_or_null(vm.getReason())},
          {"node", view(vm.getNode())},
          {"parent", text_or_null(vm.getParent())},
          {"tree", view(vm.getTree())},
          {"cpus", vm.getSize().getCpus()},
          {"memory_bytes", vm.getSize().getMemoryBytes()},
          {"disk_bytes", vm.getSize().getDiskBytes()},
          {"idle_timeout_millis",
           policy.getIdleTimeoutMillis() == 0 ? Json() : Json(policy.getIdleTimeoutMillis())},
          {"persistence", enum_name(policy.getPersistence())},
          {"priority", policy.getPriority()},
          {"egress", policy.getEgress().isAllow() ? Json(egress) : Json(egress.front())},
          {"public_ports", items_of(policy.getPublicPorts())},
          {"labels", to_json(vm.getLabels())},
          {"created", format_time(vm.getCreatedUnixNanos())},
          {"vmm_pid", vm.getVmmPid() == 0 ? Json() : Json(vm.getVmmPid())}};
}

Json to_json(api::SnapshotInfo::Reader snapshot) {
  return {{"id", view(snapshot.getId())},
          {"name", text_or_null(snapshot.getName())},
          {"vm", view(snapshot.getVm())},
          {"has_memory", snapshot.getHasMemory()},
          {"cpus", snapshot.getSize().getCpus()},
          {"memory_bytes", snapshot.getSize().getMemoryBytes()},
          {"disk_bytes", snapshot.getSize().getDiskBytes()},
          {"labels", to_json(snapshot.getLabels())},
          {"created", format_time(snapshot.getCreatedUnixNanos())}};
}

Json to_json(api::CommandInfo::Reader command) {
  return {{"id", view(command.getId())},
          {"running", command.getRunning()},
          {"attached", command.getAttached()},
          {"terminal", command.getHasTerminal()},
          {"summary", view(command.getSummary())}};
}

}  // namespace ramet::cli
