// The watches of E2B's service filesystem.Filesystem: as a stream, or as a watcher that its client polls.

#include "ramet/api/e2b/connect_protocol.h"
#include "ramet/api/e2b/envd.h"
#include "ramet/schema/id.h"

namespace ramet::e2b {
namespace {

using Change = Message<api::FileChange>;
using Kind = api::FileChange::Kind;

// Linux gives a user 128 inotify instances by default.
constexpr size_t kMaxWatchers = 128;

const char* type_of(api::FileChange::Reader change) {
  switch (change.getKind()) {
    case Kind::CREATED:
      return "EVENT_TYPE_CREATE";
    case Kind::CHANGED:
      return change.getOnlyStatus() ? "EVENT_TYPE_CHMOD" : "EVENT_TYPE_WRITE";
    case Kind::REMOVED:
      return change.getByRename() ? "EVENT_TYPE_RENAME" : "EVENT_TYPE_REMOVE";
    default:
      fail(ErrorCode::INTERNAL,
           "the directory has changed faster than its watch was read, and changes were lost");
  }
}

}  // namespace

class Watcher {
 public:
  static Async<std::shared_ptr<Watcher>> begin(EnvdCall& call) {
    const std::string path = call.request.text("path");
    const bool is_recursive = call.request.flag("recursive").value_or(false);
    const auto watcher = std::make_shared<Watcher>();
    watcher->includes_entries_ = call.request.flag("includeEntry").value_or(false);
    call.request.skip("allowNetworkMounts");  // They are never refused.
    call.request.finish();
    const Place place = co_await call.session.files.locate(call.user, path);
    auto request = call.session.files.client().watchRequest();
    request.setPath(place.path);
    request.setDepth(is_recursive ? api::Files::Depth::RECURSIVE : api::Files::Depth::SHALLOW);
    auto begun = co_await request.send();
    watcher->directory_ = place.path;
    watcher->watch_ = begun.getWatch();
    co_return watcher;
  }

  // These yield a list of events.
  kj::Promise<Json> next(GuestFiles& files) { return events_of(files, watch_.nextRequest()); }
  kj::Promise<Json> poll(GuestFiles& files) { return events_of(files, watch_.pollRequest()); }

 private:
  template <typename Request>
  kj::Promise<Json> events_of(GuestFiles& files, Request request) {
    return request.send().then([this, &files](auto page) -> kj::Promise<Json> {
      const auto changes = items_of(page.getChanges());
      return describe(files, std::vector<Change>(changes.begin(), changes.end()));
    });
  }

  Async<Json> describe(GuestFiles& files, std::vector<Change> changes) {
    Json events = Json::array();
    for (const Change& change : changes) {
      Json event;
      event["name"] = join_path("", view(change->getPath()));
      event["type"] = type_of(*change);
      if (includes_entries_ && change->getKind() != Kind::REMOVED) {
        auto describing = if_present<Json>(files.describe(join_path(directory_, view(change->getPath()))));
        if (std::optional<Json> entry = co_await kj::mv(describing); entry) {
          event["entry"] = std::move(*entry);
        }
      }
      events.push_back(std::move(event));
    }
    co_return events;
  }

  api::FileWatch::Client watch_ = nullptr;
  std::string directory_;
  bool includes_entries_ = false;
};

namespace {

auto find_watcher(EnvdCall& call) {
  const std::string id = call.request.text("watcherId");
  const auto found = call.session.watchers.find(id);
  if (found == call.session.watchers.end()) {
    fail(ErrorCode::NOT_FOUND, "there is no watcher '", printable(id), "' at this node");
  }
  return found;
}

}  // namespace

Async<Json> watch_directory(EnvdCall& call) {
  const std::shared_ptr<Watcher> watcher = co_await Watcher::begin(call);
  Json start;
  start["start"] = Json::object();
  co_await write_message(call.exchange, start);
  for (;;) {
    Json events = co_await watcher->next(call.session.files);
    for (Json& event : events) {
      Json message;
      message["filesystem"] = std::move(event);
      co_await write_message(call.exchange, message);
    }
  }
}

Async<Json> create_watcher(EnvdCall& call) {
  if (call.session.watchers.size() >= kMaxWatchers) {
    fail(ErrorCode::NO_CAPACITY, "a sandbox may have ", kMaxWatchers, " watchers");
  }
  const std::shared_ptr<Watcher> watcher = co_await Watcher::begin(call);
  const std::string id = random_hex(8);
  call.session.watchers.emplace(id, watcher);
  Json answer;
  answer["watcherId"] = id;
  co_return answer;
}

Async<Json> poll_watcher(EnvdCall& call) {
  const std::shared_ptr<Watcher> watcher = find_watcher(call)->second;
  Json answer;
  answer["events"] = co_await watcher->poll(call.session.files);
  co_return answer;
}

Async<Json> remove_watcher(EnvdCall& call) {
  call.session.watchers.erase(find_watcher(call));
  co_return Json::object();
}

}  // namespace ramet::e2b
