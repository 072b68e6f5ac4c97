// The commands that change a VM's state.
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"

namespace ramet::cli {
namespace {

constexpr const char* kGraceHelp =
    "Cut its power after so long (default: the node's deadlines.stop; 0: at once)";

void report_state(api::VmInfo::Reader vm, Format format) {
  if (format == Format::kJson) {
    print(to_json(vm));
  } else {
    say(concat(view(vm.getId()), " is ", enum_name(vm.getState()), vm.getReason().size() > 0 ? ": " : "",
               view(vm.getReason())));
  }
}

void suspend(Client& client, const std::string& vm, Format format) {
  report_state(client.call(client.vm(vm).suspendRequest()).getInfo(), format);
}

void resume(Client& client, const std::string& vm, Format format) {
  const auto progress = show_fetching(client, vm);
  report_state(client.call(client.vm(vm).resumeRequest()).getInfo(), format);
}

using Grace = std::optional<std::chrono::milliseconds>;

void set_grace(auto& request, Grace grace) {
  if (grace) {
    request.setGraceMillis(grace->count());
    request.setExactGrace(true);
  }
}

void stop(Client& client, const std::string& vm, Grace grace, Format format) {
  auto request = client.vm(vm).stopRequest();
  set_grace(request, grace);
  const auto stopped = call_patiently(client, request, "waiting for the guest to shut down");
  report_state(stopped.getInfo(), format);
  if (format == Format::kText &&
      stopped.getInfo().getPolicy().getPersistence() == api::Persistence::EPHEMERAL) {
    say("it was ephemeral, and is deleted");
  }
}

void start(Client& client, const std::string& vm, Format format) {
  const auto progress = show_fetching(client, vm);
  auto request = client.vm(vm).startRequest();
  report_state(call_patiently(client, request, "waiting for the guest to boot").getInfo(), format);
}

void reboot(Client& client, const std::string& vm, Grace grace, Format format) {
  auto request = client.vm(vm).rebootRequest();
  set_grace(request, grace);
  report_state(call_patiently(client, request, "waiting for the guest to reboot").getInfo(), format);
}

void rollback(Client& client, const std::string& vm, const std::string& snapshot, Format format) {
  auto request = client.vm(vm).rollbackRequest();
  request.setSnapshot(snapshot);
  report_state(client.call(request).getInfo(), format);
}

}  // namespace

void add_lifecycle(Parser& parser) {
  auto& vm = parser.hold<std::string>();
  auto& grace = parser.hold<Grace>();
  auto& snapshot = parser.hold<std::string>();
  parser.add("suspend", "Store a VM whole and end its process; the next command wakes it").calls_vm(suspend);
  parser.add("resume", "Wake a suspended VM").calls_vm(resume);
  parser.add("stop", "Shut a VM down, and keep its disk")
      .vm(vm)
      .option("--timeout", "DURATION", grace, parse_duration, kGraceHelp)
      .calls([&](Client& client, Format format) { stop(client, vm, grace, format); });
  parser.add("start", "Boot a stopped or failed VM").calls_vm(start);
  parser.add("reboot", "Shut a VM down, and boot it again from its disk")
      .vm(vm)
      .option("--timeout", "DURATION", grace, parse_duration, kGraceHelp)
      .calls([&](Client& client, Format format) { reboot(client, vm, grace, format); });
  parser.add("rollback", "Return a VM to a snapshot, and discard what it has done since")
      .vm(vm)
      .argument("SNAPSHOT", snapshot, "Its id or name")
      .calls([&](Client& client, Format format) { rollback(client, vm, snapshot, format); });
}

}  // namespace ramet::cli
