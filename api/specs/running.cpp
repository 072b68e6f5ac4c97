#include "ramet/api/specs/running.h"

#include "ramet/actors/guest/process.h"
#include "ramet/api/rpc/waking.h"
#include "ramet/api/specs/rules.h"

namespace ramet {
namespace {

using Exit = Message<api::Exit>;

constexpr uint8_t kNoSuchService = 44;  // As steps.sh has it.

Async<Exit> run_action(Runtime& runtime, VmId vm, Action action, api::ByteSink::Client output,
                       api::ByteSink::Client errors) {
  std::optional<GuestProcess> started;
  auto starting = when_awake(runtime, vm, [&] {
    return start_guest_process(runtime.host().vmms.agent(vm), *action.command, output, errors)
        .then([&](GuestProcess process) { started = std::move(process); });
  });
  co_await kj::mv(starting);
  GuestProcess process = std::move(started).value();  // NOLINT(bugprone-unchecked-optional-access)
  if (!action.input.empty()) {
    auto request = process.input.writeRequest();
    request.setData(data_of(bytes_of(std::string_view(action.input))));
    co_await request.send();
  }
  auto closing = done(process.input.endRequest().send());
  auto waiting = process.process.waitRequest().send().then([](auto ended) { return Exit(ended.getExit()); });
  co_return co_await kj::mv(waiting);
}

Async<Exit> run_logged(Runtime& runtime, const VmId& vm, Action action, StepLog& log) {
  action.command = action.command.with(
      [&](auto root) { root.setTimeoutMillis(runtime.services().settings.deadlines.step.count()); });
  return run_action(runtime, vm, std::move(action), log.sink(), log.sink());
}

void require_success(const std::string& what, const Exit& exit, const StepLog& log) {
  if (exit->isCode() && exit->getCode() == 0) {
    return;
  }
  std::string fate = "took longer than deadlines.step";
  if (exit->isCode()) {
    fate = concat("failed with status ", unsigned{exit->getCode()});
  } else if (exit->isSignal()) {
    fate = concat("was ended by signal ", unsigned{exit->getSignal()});
  }
  const std::string words = log.last_words();
  fail(ErrorCode::STEP_FAILED, what, " ", fate, words.empty() ? ", and printed nothing" : ":\n", words);
}

std::string service_name(std::string_view given) {
  constexpr std::string_view kSuffix = ".service";
  given.remove_suffix(given.ends_with(kSuffix) ? kSuffix.size() : 0);
  const std::string_view name = given.empty() ? view(api::DEV_SERVER_NAME.get()) : given;
  require_valid_service_name(name);
  return std::string(name);
}

void require_service(const VmId& vm, const std::string& name, const Exit& exit) {
  if (exit->isCode() && exit->getCode() == kNoSuchService) {
    fail(ErrorCode::NOT_FOUND, "VM ", vm, " has no service '", name, "'");
  }
}

}  // namespace

Async<void> run_step(Runtime& runtime, VmId vm, Step step, std::shared_ptr<StepLog> log) {
  const std::string what = concat("the step '", step.name, "'");
  for (const Action& action : step.actions) {
    Exit exit;
    try {
      auto running = run_logged(runtime, vm, action, *log);
      exit = co_await kj::mv(running);
    } catch (...) {
      const Failure failure = current_failure();
      const bool may_pass = failure.code == ErrorCode::UNAVAILABLE || failure.code == ErrorCode::NO_CAPACITY;
      fail(may_pass ? failure.code : ErrorCode::STEP_FAILED, what, " could not run: ", failure.message);
    }
    require_success(what, exit, *log);
  }
}

Async<void> restart_service(Runtime& runtime, VmId vm, std::string name) {
  name = service_name(name);
  const auto log = std::make_shared<StepLog>();
  auto running = run_logged(runtime, vm, Action::of_script({"start_service", name, "1"}), *log);
  const Exit exit = co_await kj::mv(running);
  require_service(vm, name, exit);
  require_success("the restart of " + name, exit, *log);
}

Async<void> read_service_log(Runtime& runtime, VmId vm, api::Vm::ReadServiceLogParams::Reader params) {
  const std::string name = service_name(view(params.getName()));
  std::vector<std::string> words = {"read_log", name,
                                    concat("--lines=", std::min<uint32_t>(params.getLines(), INT32_MAX))};
  if (params.getReach() == api::Vm::LogReach::FUTURE) {
    words.emplace_back("--follow");
  }
  const auto log = std::make_shared<StepLog>();
  auto running = run_action(runtime, vm, Action::of_script(words), params.getOutput(), log->sink());
  const Exit exit = co_await kj::mv(running);
  require_service(vm, name, exit);
  require_success("journalctl", exit, *log);
}

}  // namespace ramet
