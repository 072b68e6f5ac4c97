// What the gateway keeps between one client's requests to one sandbox. None of it is needed to serve the
// next, except the watchers that a client polls.
#pragma once

#include <deque>
#include <set>

#include "ramet/api/e2b/access.h"
#include "ramet/api/e2b/guest_files.h"
#include "ramet/schema/rpc/condition.h"

namespace ramet::e2b {

class Follower;
class Watcher;

struct Session {
  explicit Session(FoundSandbox found);

  api::Vm::Client vm;
  Sandbox sandbox;  // As the latest request has found it.
  GuestFiles files;
  std::map<uint32_t, std::weak_ptr<Follower>> followers;  // By pid.
  std::map<std::string, std::shared_ptr<Watcher>> watchers;
  std::map<std::pair<uint32_t, uint16_t>, std::string>
      preview_tokens;  // By the previews' epoch, and the port.
  std::deque<Json> samples;
  Condition paused;  // By a call to this gateway.
  kj::TimePoint last_use = kj::origin<kj::TimePoint>();
};

class Sessions {
 public:
  static constexpr size_t kMaxKept = 65536;
  static constexpr auto kIdleTime = 60 * kj::SECONDS;
  static constexpr auto kIdleTimeWithWatchers = 60 * kj::MINUTES;

  explicit Sessions(Node& node) : node_(node), sweeping_(sweep().eagerlyEvaluate(nullptr)) {}

  // `secret` is a ticket or a token. Throws `notFound` or `unauthenticated`.
  Async<std::shared_ptr<Session>> open(std::string sandbox, std::string secret);

  // The same for a request to the guest, which needs it running.
  Async<std::shared_ptr<Session>> open_running(std::string sandbox, std::string secret);

  // A change to a sandbox reads its settings and then writes them, so changes take turns. A turn lasts as
  // long as what this yields.
  Async<std::shared_ptr<void>> take_turn(std::string sandbox);

  // Resumes a paused sandbox in its turn, if its settings let traffic do that, and else throws.
  Async<Sandbox> require_running(Sandbox sandbox);

  // Ends the streams that would otherwise stand still until it is resumed.
  void note_pause(const std::string& sandbox);

 private:
  Async<void> sweep();

  Node& node_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Session>> kept_;
  std::set<std::string> changing_;
  Condition turn_ended_;
  kj::Promise<void> sweeping_;
};

// Throws if the sandbox has been paused or killed since.
Async<void> require_still_running(Session& session);

}  // namespace ramet::e2b
