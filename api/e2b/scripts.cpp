#include "ramet/api/e2b/scripts.h"

#include "guest_scripts.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/size.h"

namespace ramet::e2b {

Script::Script(const char* function, const std::vector<std::string>& arguments)
    : argv{"/bin/bash", "-c", concat(kTemplateStepsScript, R"("$0" "$@")"), function} {
  argv.insert(argv.end(), arguments.begin(), arguments.end());
}

Message<api::Command> Script::command() const {
  return Message<api::Command>::build([&](api::Command::Builder root) {
    fill_texts(root.initArgv(argv.size()), argv);
    root.setUser(runner.user);
    root.setDirectory(runner.directory);
    fill_variables(root.initEnvironment(environment.size()), environment);
    root.setOutlivesClient(outlives_client);
  });
}

std::string as_spec_step(const char* function) {
  // A step is known in logs by its first line.
  return concat("# ", function, " of E2B's template\n", kTemplateStepsScript, function);
}

Async<void> run_script(api::Vm::Client vm, Script script, std::function<void(std::string_view)> print,
                       kj::AsyncInputStream* input) {
  auto request = vm.execRequest();
  request.setCommand(*script.command());
  request.setStdout(sink_to(print));
  request.setStderr(sink_to(print));
  auto started = co_await request.send();
  auto feeding = input != nullptr ? pump_and_end(*input, started.getStdin()) : end_sink(started.getStdin());
  co_await kj::mv(feeding);
  auto ended = co_await started.getProcess().waitRequest().send();
  const api::Exit::Reader exit = ended.getExit();
  if (!exit.isCode()) {
    fail(ErrorCode::STEP_FAILED, "it was killed");
  }
  if (exit.getCode() != 0) {
    fail(ErrorCode::STEP_FAILED, "exit status ", unsigned{exit.getCode()});
  }
}

Async<std::string> output_of(api::Vm::Client vm, Script script) {
  constexpr size_t kMaxBytes = 64 * kKiB;
  const auto text = std::make_shared<std::string>();
  const std::function<void(std::string_view)> keep = [text](std::string_view more) {
    *text += more.substr(0, kMaxBytes - text->size());
  };
  co_await run_script(vm, script, keep, nullptr);
  co_return *text;
}

}  // namespace ramet::e2b
