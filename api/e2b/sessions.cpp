#include "ramet/api/e2b/sessions.h"

namespace ramet::e2b {

Session::Session(FoundSandbox found)
    : vm(kj::mv(found.vm)), sandbox(std::move(found.sandbox)), files(vm, sandbox.settings.defaults) {}

Async<std::shared_ptr<Session>> Sessions::open(std::string sandbox, std::string secret) {
  const auto key = std::make_pair(sandbox, secret);
  std::shared_ptr<Session> session;
  if (const auto kept = kept_.find(key); kept != kept_.end()) {
    session = kept->second;
    // This also shows whether its token still lives.
    session->sandbox = co_await inspect_sandbox(session->vm, sandbox);
  } else {
    Caller caller = co_await log_in(node_, secret);
    FoundSandbox found = co_await find_sandbox(caller.tenant, sandbox);
    session = std::make_shared<Session>(found);
    if (kept_.size() < kMaxKept) {
      session = kept_.emplace(key, session).first->second;
    }
  }
  session->last_use = node_.timer.now();
  co_return session;
}

Async<std::shared_ptr<Session>> Sessions::open_running(std::string sandbox, std::string secret) {
  std::shared_ptr<Session> session;
  try {
    session = co_await open(sandbox, secret);
  } catch (const kj::Exception& exception) {
    if (to_failure(exception).code == ErrorCode::NOT_FOUND) {
      fail_as_gone(sandbox);
    }
    throw;
  }
  session->sandbox = co_await require_running(session->sandbox);
  co_return session;
}

Async<Sandbox> Sessions::require_running(Sandbox sandbox) {
  if (!sandbox.is_paused()) {
    co_return sandbox;
  }
  const std::string key = concat(view(sandbox.info->getTenant()), "/", sandbox.id());
  const std::shared_ptr<void> turn = co_await take_turn(key);
  co_return co_await resume_for_traffic(node_, sandbox);
}

Async<std::shared_ptr<void>> Sessions::take_turn(std::string sandbox) {
  while (!changing_.insert(sandbox).second) {
    co_await turn_ended_.wait();
  }
  const auto end_turn = [this, sandbox](void* /*nothing*/) {
    changing_.erase(sandbox);
    turn_ended_.notify();
  };
  co_return std::shared_ptr<void>(nullptr, end_turn);
}

void Sessions::note_pause(const std::string& sandbox) {
  for (auto kept = kept_.lower_bound({sandbox, ""}); kept != kept_.end() && kept->first.first == sandbox;
       ++kept) {
    kept->second->paused.notify();
  }
}

Async<void> Sessions::sweep() {
  for (;;) {
    co_await node_.timer.afterDelay(kIdleTime / 4);
    std::erase_if(kept_, [this](const auto& entry) {
      const Session& session = *entry.second;
      const kj::Duration limit = session.watchers.empty() ? kIdleTime : kIdleTimeWithWatchers;
      return entry.second.use_count() == 1 && node_.timer.now() - session.last_use > limit;
    });
  }
}

Async<void> require_still_running(Session& session) {
  const std::string id = session.sandbox.id();
  try {
    const Sandbox now = co_await inspect_sandbox(session.vm, id);
    if (!now.is_paused()) {
      co_return;
    }
  } catch (const kj::Exception& exception) {
    if (to_failure(exception).code != ErrorCode::NOT_FOUND) {
      throw;
    }
  }
  fail_as_gone(id);
}

}  // namespace ramet::e2b
