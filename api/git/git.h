// Runs git for tenants: in a jail, with none of the host's configuration, and within limits.
#pragma once

#include <list>
#include <map>

#include "ramet/actors/core/settings.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/rpc/condition.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/schema/rpc/fair_limit.h"

namespace ramet {

constexpr std::string_view kBranches = "refs/heads/";

class Git {
 public:
  static constexpr size_t kMaxProcesses = 128;
  static constexpr size_t kMaxProcessesPerTenant = 32;
  static constexpr size_t kMaxWaitingPerTenant = 4096;
  static constexpr size_t kMaxAnswerBytes = 32 * kMiB;
  static constexpr size_t kMaxRememberedBytes = 2 * kMaxAnswerBytes;

  struct Call {
    std::string tenant;
    fs::path repository;  // Or empty.
    std::vector<std::string> arguments;

    // What it means if git fails. Its own words follow a message that ends in a space.
    Failure failure{ErrorCode::INTERNAL, "git failed: "};

    std::vector<std::pair<std::string, std::string>> settings{};
    std::string protocol{};  // As the client's Git-Protocol header has it.
    uint64_t max_file_bytes = UINT64_MAX;
    std::function<void()> precondition{};  // May throw, when the call's turn has come.
    std::shared_ptr<void> keepsake{};      // Is let go once git has ended, even after a cancellation.
    std::function<void()> invariant{};  // Is called again and again while git runs, and may throw to end it.

    // Besides the system's programs, git sees only its repository, read-only, and these.
    fs::path writable{};
    std::vector<fs::path> readable{};
    bool uses_network = false;
  };

  using Feeder = std::function<kj::Promise<void>(kj::AsyncOutputStream&)>;
  using Reader = std::function<kj::Promise<void>(kj::AsyncInputStream&)>;

  Git(kj::AsyncIoContext& io, const NodeSettings& settings) : io_(io), settings_(settings) {}

  // Dropping the promise ends git.
  kj::Promise<void> run(Call call, Feeder feed, Reader read);

  // Yields its output.
  kj::Promise<std::string> ask(Call call, Feeder feed = nullptr);

  // For a question about commits, whose answer never changes. The latest answers are remembered, so git runs
  // once for all the pages of a list.
  using Answer = std::shared_ptr<const std::string>;
  kj::Promise<Answer> ask_once(Call call);

 private:
  struct Load {
    size_t calls = 0;
    size_t processes = 0;
  };

  // Apart, since a process may take a moment longer to end than this.
  struct Account {
    std::map<std::string, Load> loads;  // By tenant.
    FairLimit processes{kMaxProcesses};
    Condition freed;
  };

  Async<void> run_in_turn(Call call, Feeder feed, Reader read);
  Async<void> run_now(Call call, FairLimit::Slot slot, Feeder feed, Reader read);
  kj::Promise<void> fail_when_broken(const std::function<void()>& invariant);
  void remember(const std::string& question, const Answer& answer);
  std::shared_ptr<void> count(const std::string& tenant, size_t Load::* what);

  kj::AsyncIoContext& io_;
  const NodeSettings& settings_;
  std::list<std::pair<std::string, Answer>> remembered_;  // The latest first.
  std::shared_ptr<Account> account_ = std::make_shared<Account>();
  kj::TaskSet reaping_{ignore_failures()};
};

bool is_object_id(std::string_view text);

}  // namespace ramet
