#include "ramet/api/specs/running.h"

#include "ramet/api/rpc/waking.h"
#include "ramet/api/specs/rules.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

using Exit = Message<api::Exit>;

constexpr uint8_t kNoSuchService = 44;  // As steps.sh has it.

Async<Exit> run_to_exit(Runtime& runtime, VmId vm, Action action, api::ByteSink::Client output,
                        api::ByteSink::Client errors, kj::AsyncInputStream* input) {
  std::optional<GuestProcess> started;
  auto starting = when_awake(runtime, vm, [&] {
    const auto command = action.command_for(runtime.services().catalog.vm(vm)->getGuest());
    return start_guest_process(runtime.host().vmms.agent(vm), *command, output, errors)
        .then([&](GuestProcess process) { started = std::move(process); });
  });
  co_await kj::mv(starting);
  GuestProcess process = std::move(started).value();  // NOLINT(bugprone-unchecked-optional-access)
  if (!action.input.empty()) {
    auto request = process.input.writeRequest();
    request.setData(data_of(bytes_of(std::string_view(action.input))));
    co_await request.send();
  }
  if (input != nullptr) {
    auto pumping = pump(*input, process.input);
    co_await kj::mv(pumping);
  }
  auto closing = done(process.input.endRequest().send());
  auto waiting = process.process.waitRequest().send().then([](auto ended) { return Exit(ended.getExit()); });
  co_return co_await kj::mv(waiting);
}

Async<Exit> run_logged(Runtime& runtime, const VmId& vm, Action action, StepLog& log,
                       ActionStreams& streams) {
  action.command = action.command.with(
      [&](auto root) { root.setTimeoutMillis(runtime.services().settings.deadlines.step.count()); });
  return run_to_exit(runtime, vm, std::move(action), streams.output ? *streams.output : log.sink(),
                     log.sink(), streams.input);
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

// A boot grows the filesystem too.
Async<void> take_size(Runtime& runtime, VmId vm, Resize request) {
  if (request->getCpus() + request->getMemoryBytes() == 0) {
    co_await resize_vm(runtime, vm, request);
    co_return;
  }
  co_await runtime.ask_vm<api::VmInfo>(vm, request);
  const Message<fleet::Reboot> reboot;
  co_await runtime.ask_vm<api::VmInfo>(vm, reboot);
}

}  // namespace

Async<void> run_step(Runtime& runtime, VmId vm, Step step, std::shared_ptr<StepLog> log) {
  if (step.resize) {
    co_await take_size(runtime, vm, *step.resize);
  }
  const std::string what = concat("the step '", step.name, "'");
  ActionStreams streams;
  for (const Action& action : step.actions) {
    co_await run_action(runtime, vm, what, action, log, streams);
  }
}

Async<void> run_action(Runtime& runtime, VmId vm, std::string what, Action action,
                       std::shared_ptr<StepLog> log, ActionStreams& streams) {
  Exit exit;
  try {
    auto running = run_logged(runtime, vm, action, *log, streams);
    exit = co_await kj::mv(running);
  } catch (...) {
    const Failure failure = current_failure();
    const bool may_pass = failure.code == ErrorCode::UNAVAILABLE || failure.code == ErrorCode::NO_CAPACITY;
    fail(may_pass ? failure.code : ErrorCode::STEP_FAILED, what, " could not run: ", failure.message);
  }
  require_success(what, exit, *log);
}

Async<void> watch_steps(Runtime& runtime, kj::Promise<void> work, std::shared_ptr<StepLog> log,
                        OptionalSink& output) {
  kj::Promise<void> following = kj::READY_NOW;
  if (output) {
    following = log->follow(*output).catch_([](kj::Exception&& /*the_caller_reads_no_more*/) {});
  }
  auto outcome = failure_in(kj::mv(work));
  const std::optional<Failure> failure = co_await kj::mv(outcome);
  auto patience = runtime.timer().afterDelay(to_kj(runtime.services().settings.deadlines.answer));
  co_await following.exclusiveJoin(kj::mv(patience));
  if (failure) {
    fail(failure->code, failure->message);
  }
}

Async<Message<api::VmInfo>> resize_vm(Runtime& runtime, VmId vm, Resize request) {
  const Message<api::VmInfo> info = co_await runtime.ask_vm<api::VmInfo>(vm, request);
  if (request->getDiskBytes() != 0 && info->getVmmPid() != 0 &&
      has_agent(runtime.services().catalog.vm(vm)->getGuest())) {
    const Action growth = Action::of_script({"grow_disk", std::to_string(request->getDiskBytes())});
    const std::string what = "the disk has grown, but the growth of its filesystem";
    const auto log = std::make_shared<StepLog>();
    ActionStreams streams;
    co_await run_action(runtime, vm, what, growth, log, streams);
  }
  co_return info;
}

Async<void> restart_service(Runtime& runtime, VmId vm, std::string name) {
  name = service_name(name);
  const auto log = std::make_shared<StepLog>();
  ActionStreams streams;
  auto running = run_logged(runtime, vm, Action::of_script({"start_service", name, "1"}), *log, streams);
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
  auto running = run_to_exit(runtime, vm, Action::of_script(words), params.getOutput(), log->sink(), nullptr);
  const Exit exit = co_await kj::mv(running);
  require_service(vm, name, exit);
  require_success("reading the log", exit, *log);
}

}  // namespace ramet
