#include <unistd.h>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands.h"
#include "ramet/cli/json.h"
#include "ramet/schema/error.h"

namespace ramet::cli {
namespace {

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

}  // namespace

void logs(Client& client, const std::string& vm, const LogOptions& options, Format format) {
  if (options.dev_server || !options.service.empty()) {
    print_service_log(client, vm, options, format);
  } else if (options.follow || options.lines) {
    fail(ErrorCode::INVALID_ARGUMENT, "--follow and --lines need --service or --dev");
  } else {
    print_console(client, vm, format);
  }
}

}  // namespace ramet::cli
