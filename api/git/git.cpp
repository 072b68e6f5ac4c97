#include "ramet/api/git/git.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "ramet/actors/core/io_thread.h"
#include "ramet/actors/host/system/program.h"
#include "ramet/api/git/git_jail.h"

namespace ramet {
namespace {

constexpr rlim_t kMaxHeapBytes = 4 * kGiB;
constexpr size_t kKeptErrorBytes = 400;
constexpr size_t kMaxRememberedAnswers = 1024;
constexpr auto kInvariantInterval = 20 * kj::MILLISECONDS;

// bubblewrap exits with 128 plus the signal that has ended its program. git itself uses 128 and 129.
constexpr int kFirstSignalStatus = 130;

constexpr std::array<std::pair<const char*, const char*>, 15> kSettings = {{
    {"core.fsync", "all"},
    {"core.hooksPath", "/dev/null"},
    {"core.quotePath", "false"},
    {"gc.autoDetach", "false"},
    {"maintenance.autoDetach", "false"},
    {"pack.threads", "2"},
    {"pack.windowMemory", "256m"},
    {"protocol.allow", "never"},
    {"receive.denyDeleteCurrent", "ignore"},
    {"safe.directory", "*"},
    {"transfer.fsckObjects", "true"},
    {"transfer.hideRefs", "refs/ramet"},
    {"transfer.unpackLimit", "1"},  // One file to sync for each push.
    {"uploadpack.allowAnySHA1InWant", "true"},
    {"uploadpack.allowFilter", "true"},
}};

// Harmless flaws, which well-known histories have.
constexpr std::array kPardoned = {"badDate",
                                  "badEmail",
                                  "badName",
                                  "badTimezone",
                                  "missingEmail",
                                  "missingSpaceBeforeDate",
                                  "missingSpaceBeforeEmail",
                                  "missingNameBeforeEmail",
                                  "zeroPaddedDate",
                                  "zeroPaddedFilemode"};

// Settings go this way, since anybody on the host can read a command line.
std::vector<std::string> environment_for(const Git::Call& call) {
  std::vector<std::string> variables = {"PATH=/usr/local/bin:/usr/bin:/bin",
                                        "LC_ALL=C",
                                        "GIT_CONFIG_NOSYSTEM=1",
                                        "GIT_CONFIG_GLOBAL=/dev/null",
                                        "GIT_TERMINAL_PROMPT=0",
                                        "GIT_LITERAL_PATHSPECS=1",
                                        "GIT_NO_REPLACE_OBJECTS=1",
                                        "GIT_PROTOCOL=" + call.protocol};
  // Even without a repository, so that git looks for none around the node's directory.
  variables.push_back("GIT_DIR=" + (call.repository.empty() ? "/dev/null" : call.repository.string()));
  size_t count = 0;
  const auto set = [&](std::string_view key, std::string_view value) {
    variables.push_back(concat("GIT_CONFIG_KEY_", count, "=", key));
    variables.push_back(concat("GIT_CONFIG_VALUE_", count++, "=", value));
  };
  for (const auto& [key, value] : kSettings) {
    set(key, value);
  }
  for (const char* flaw : kPardoned) {
    set(concat("fetch.fsck.", flaw), "ignore");
    set(concat("receive.fsck.", flaw), "ignore");
  }
  for (const auto& [key, value] : call.settings) {
    set(key, value);
  }
  variables.push_back(concat("GIT_CONFIG_COUNT=", count));
  return variables;
}

void limit(pid_t pid, __rlimit_resource resource, rlim_t most) {
  const rlimit both{most, most};
  ::prlimit(pid, resource, &both, nullptr);  // It can't be raised, and git may have ended.
}

// bubblewrap waits for its options, so that the limits are in force before it starts git.
pid_t start_git(Program program, const Git::Call& call, const NodeSettings& settings) {
  Pipe options = make_pipe();
  if (settings.jail.enabled) {
    program.argv.insert(program.argv.begin(), {"bwrap", "--args", concat(options.read_end.get()), "--"});
    program.inherited = {options.read_end.get()};
  }
  const pid_t pid = program.start();
  limit(pid, RLIMIT_DATA, kMaxHeapBytes);
  limit(pid, RLIMIT_FSIZE, call.max_file_bytes);
  limit(pid, RLIMIT_CORE, 0);
  std::string words;
  for (const std::string& option : jail_options(call, settings.home)) {
    words += option + '\0';
  }
  // They are far fewer than a pipe holds.
  std::ignore = ::write(options.write_end.get(), words.data(), words.size());
  return pid;
}

Async<std::string> read_last_words(kj::Own<kj::AsyncInputStream> errors) {
  std::string words;
  std::array<char, 4 * kKiB> buffer{};
  while (const size_t size = co_await errors->tryRead(buffer.data(), 1, buffer.size())) {
    words.append(buffer.data(), size);
    words.erase(0, words.size() - std::min(words.size(), kKeptErrorBytes));
  }
  std::ranges::replace(words, '\n', ' ');
  co_return printable(words.substr(0, words.find_last_not_of(' ') + 1));
}

Async<void> read_answer(kj::AsyncInputStream& output, std::string& answer) {
  std::vector<char> buffer(64 * kKiB);
  while (const size_t size = co_await output.tryRead(buffer.data(), 1, buffer.size())) {
    if (answer.append(buffer.data(), size).size() > Git::kMaxAnswerBytes) {
      fail(ErrorCode::NO_CAPACITY, "git's answer is larger than ", format_bytes(Git::kMaxAnswerBytes));
    }
  }
}

}  // namespace

bool is_object_id(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

kj::Promise<void> Git::run(Call call, Feeder feed, Reader read) {
  return within(io_.provider->getTimer(), settings_.deadlines.git, "git did not finish",
                run_in_turn(std::move(call), std::move(feed), std::move(read)));
}

kj::Promise<std::string> Git::ask(Call call, Feeder feed) {
  auto answer = std::make_shared<std::string>();
  return run(std::move(call), std::move(feed),
             [answer](kj::AsyncInputStream& output) { return read_answer(output, *answer); })
      .then([answer] { return std::move(*answer); });
}

kj::Promise<Git::Answer> Git::ask_once(Call call) {
  std::string question = call.repository;
  for (const std::string& argument : call.arguments) {
    question += '\0' + argument;
  }
  if (const auto known = std::ranges::find(remembered_, question, &std::pair<std::string, Answer>::first);
      known != remembered_.end()) {
    remembered_.splice(remembered_.begin(), remembered_, known);
    return Answer(known->second);
  }
  return ask(std::move(call)).then([this, question](std::string text) {
    Answer answer = std::make_shared<const std::string>(std::move(text));
    remember(question, answer);
    return answer;
  });
}

void Git::remember(const std::string& question, const Answer& answer) {
  remembered_.emplace_front(question, answer);
  size_t count = 0;
  size_t bytes = 0;
  remembered_.remove_if([&](const auto& entry) {
    bytes += entry.second->size();
    return ++count > kMaxRememberedAnswers || bytes > kMaxRememberedBytes;
  });
}

kj::Promise<void> Git::fail_when_broken(const std::function<void()>& invariant) {
  if (!invariant) {
    return kj::NEVER_DONE;
  }
  return io_.provider->getTimer().afterDelay(kInvariantInterval).then([this, invariant] {
    invariant();
    return fail_when_broken(invariant);
  });
}

std::shared_ptr<void> Git::count(const std::string& tenant, size_t Load::* what) {
  ++(account_->loads[tenant].*what);
  return {nullptr, [=, account = account_](void* /*nothing*/) {
            Load& load = account->loads[tenant];
            --(load.*what);
            if (load.calls + load.processes == 0) {
              account->loads.erase(tenant);
            }
            account->freed.notify();
          }};
}

Async<void> Git::run_in_turn(Call call, Feeder feed, Reader read) {
  const auto counted = count(call.tenant, &Load::calls);
  const Load& load = account_->loads[call.tenant];
  if (load.calls > kMaxProcessesPerTenant + kMaxWaitingPerTenant) {
    fail(ErrorCode::UNAVAILABLE, kMaxWaitingPerTenant,
         " of this tenant's requests wait for git already; try again");
  }
  const auto take_slot = [&] {
    return load.processes < kMaxProcessesPerTenant ? account_->processes.try_take(call.tenant) : nullptr;
  };
  FairLimit::Slot slot = take_slot();
  while (!slot) {
    co_await account_->freed.wait();
    slot = take_slot();
  }
  if (call.precondition) {
    call.precondition();
  }
  auto broken = fail_when_broken(call.invariant);
  auto running = run_now(std::move(call), std::move(slot), std::move(feed), std::move(read))
                     .exclusiveJoin(kj::mv(broken));
  co_await kj::mv(running);
}

Async<void> Git::run_now(Call call, FairLimit::Slot slot, Feeder feed, Reader read) {
  Pipe input = make_pipe();
  Pipe output = make_pipe();
  Pipe errors = make_pipe();
  Program program{{"git"}, input.read_end.get(), output.write_end.get(), errors.write_end.get()};
  std::ranges::copy(call.arguments, std::back_inserter(program.argv));
  program.environment = environment_for(call);
  program.own_session = true;
  const pid_t pid = start_git(std::move(program), call, settings_);
  input.read_end = {};
  output.write_end = {};
  errors.write_end = {};
  kj::LowLevelAsyncIoProvider& provider = *io_.lowLevelProvider;
  auto words = read_last_words(provider.wrapInputFd(kj::AutoCloseFd(errors.read_end.release()))).fork();

  // Until it is reaped, no other group can get its number.
  const auto is_reaped = std::make_shared<bool>(false);
  KJ_DEFER(if (!*is_reaped) { ::kill(-pid, SIGTERM); });
  auto ended = reap(io_, pid)
                   .then([is_reaped, last_words = words.addBranch()](int status) mutable {
                     *is_reaped = true;
                     // What it has started may still be clearing up, until the last has closed this pipe.
                     return last_words.then([status](auto&& /*words*/) { return status; });
                   })
                   .attach(std::move(slot), count(call.tenant, &Load::processes), std::move(call.keepsake))
                   .fork();
  reaping_.add(done(ended.addBranch()));

  auto to_git = provider.wrapOutputFd(kj::AutoCloseFd(input.write_end.release()));
  auto from_git = provider.wrapInputFd(kj::AutoCloseFd(output.read_end.release()));
  auto feeding = feed ? feed(*to_git) : kj::READY_NOW;
  auto fed = feeding.attach(kj::mv(to_git)).eagerlyEvaluate([](kj::Exception&& /*git_will_tell*/) {});
  co_await read(*from_git);
  const int status = co_await ended.addBranch();
  if (status == 0) {
    co_await kj::mv(fed);
    co_return;
  }
  const std::string said = co_await words.addBranch();
  if (said.starts_with("bwrap: ")) {
    fail(ErrorCode::INTERNAL, "cannot start git in its jail (see `ramet doctor`): ", said);
  }
  if (WIFSIGNALED(status) || WEXITSTATUS(status) >= kFirstSignalStatus ||
      said.find("died of signal") != std::string::npos) {
    fail(ErrorCode::NO_CAPACITY, "git was stopped for its memory or the size of a file: ", said);
  }
  fail(call.failure.code, call.failure.message, call.failure.message.ends_with(' ') ? said : "");
}

}  // namespace ramet
