// `ramet logs` and `ramet restart`.
#include <unistd.h>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

struct LogOptions {
  std::string service;
  bool dev_server = false;  // With neither, it is the serial console.
  std::optional<uint32_t> lines;
  bool follow = false;
};

void print_console(Client& client, const std::string& vm, Format format) {
  std::string text(view(bytes_of(client.call(client.vm(vm).readConsoleRequest()).getData())));
  std::erase(text, '\r');
  if (format == Format::kJson) {
    print({{"id", vm}, {"console", text}});
  } else {
    std::cout << plain_text(text);
  }
}

void print_service_log(Client& client, const std::string& vm, const LogOptions& options, Format format) {
  auto request = client.vm(vm).readServiceLogRequest();
  request.setName(options.service);
  if (options.lines) {
    request.setLines(*options.lines);
  }
  request.setReach(options.follow ? api::Vm::LogReach::FUTURE : api::Vm::LogReach::PAST);
  request.setOutput(line_sink([format](std::string_view line) {
    write_output(STDOUT_FILENO,
                 (format == Format::kJson ? on_one_line({{"line", line}}) : plain_text(line)) + "\n");
  }));
  client.call(request);
}

void logs(Client& client, const std::string& vm, const LogOptions& options, Format format) {
  if (options.dev_server || !options.service.empty()) {
    print_service_log(client, vm, options, format);
  } else if (options.follow || options.lines) {
    fail(ErrorCode::INVALID_ARGUMENT, "--follow and --lines need --service or --dev");
  } else {
    print_console(client, vm, format);
  }
}

// An empty service is the dev server.
void restart(Client& client, const std::string& vm, const std::string& service, Format format) {
  auto request = client.vm(vm).restartServiceRequest();
  request.setName(service);
  call_patiently(client, request, "waiting for it to start");
  const std::string name = service.empty() ? api::DEV_SERVER_NAME.get().cStr() : service;
  if (format == Format::kJson) {
    print({{"id", vm}, {"service", name}});
  } else {
    say(concat(name, " runs again"));
  }
}

}  // namespace

void add_services(Parser& parser) {
  auto& vm = parser.hold<std::string>();
  auto& options = parser.hold<LogOptions>();
  parser.add("logs", "Print a VM's serial console, or the log of a service")
      .vm(vm)
      .flag("--dev", options.dev_server, "That of its dev server")
      .option("--service", "NAME", options.service, parse_word, "That of a systemd service")
      .excludes("--dev")
      .option("-n,--lines", "N", options.lines, parse_count, "A service's last lines (default: 1000)")
      .flag("-f,--follow", options.follow, "Go on with a service's new lines")
      .calls([&](Client& client, Format format) { logs(client, vm, options, format); });
  parser.add("restart", "Restart a VM's dev server, or another service")
      .vm(vm)
      .option("SERVICE", "TEXT", options.service, parse_word, "A systemd service (default: the dev server)")
      .calls([&](Client& client, Format format) { restart(client, vm, options.service, format); });
}

}  // namespace ramet::cli
