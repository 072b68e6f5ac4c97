#include "ramet/vmm/guest/file_watch.h"

#include <kj/async-unix.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <map>

#include "ramet/schema/page_budget.h"
#include "ramet/schema/rpc/condition.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/vmm/guest/file_worker.h"

namespace ramet::guest {
namespace {

using Kind = api::FileChange::Kind;

constexpr size_t kMaxWaitingChanges = 16384;

constexpr uint32_t kCreated = IN_CREATE | IN_MOVED_TO;
constexpr uint32_t kRemoved = IN_DELETE | IN_MOVED_FROM;
constexpr uint32_t kChanged = IN_MODIFY | IN_ATTRIB;
constexpr uint32_t kGone = IN_DELETE_SELF | IN_MOVE_SELF;
constexpr uint32_t kEvents = kCreated | kRemoved | kChanged | kGone | IN_ONLYDIR | IN_EXCL_UNLINK;

class Watch final : public api::FileWatch::Server {
 public:
  Watch(kj::AsyncIoContext& io, fs::path root, bool recursive)
      : root_(std::move(root)),
        recursive_(recursive),
        inotify_(check_path(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "watch", root_.native())),
        observer_(io.unixEventPort, inotify_.get(), kj::UnixEventPort::FdObserver::OBSERVE_READ) {
    directories_[check_path(::inotify_add_watch(inotify_.get(), root_.c_str(), kEvents), "watch",
                            root_.native())];
    add_children({});
    changes_.clear();
    noticing_ = notice().fork();
  }

 private:
  struct Change {
    Kind kind;
    fs::path path;
    bool by_rename = false;
    bool only_status = false;

    bool operator==(const Change&) const = default;
  };

  kj::Promise<void> next(NextContext context) override {
    allow_cancellation(context);
    return wait_for_changes().exclusiveJoin(noticing_.addBranch()).then([this, context]() mutable {
      take_page(context.getResults());
    });
  }

  kj::Promise<void> poll(PollContext context) override {
    read_ahead();
    take_page(context.getResults());
    return kj::evalLater([] {}).exclusiveJoin(noticing_.addBranch());
  }

  template <typename Results>
  void take_page(Results results) {
    size_t count = 0;
    for (PageBudget budget(std::min<size_t>(changes_.size(), api::MAX_PAGE_SIZE)); !budget.is_spent();) {
      budget.add_bytes(changes_[count++].path.native().size());
    }
    for (auto change : results.initChanges(count)) {
      change.setKind(changes_.front().kind);
      change.setPath(changes_.front().path.string());
      change.setByRename(changes_.front().by_rename);
      change.setOnlyStatus(changes_.front().only_status);
      changes_.pop_front();
    }
  }

  // A new directory gets its watch at once, even if nobody asks for changes yet.
  kj::Promise<void> notice() {
    return observer_.whenBecomesReadable().then([this] {
      read_ahead();
      readable_.notify();
      return notice();
    });
  }

  // The rest stays with the kernel until it is asked for.
  void read_ahead() {
    while (changes_.size() < kMaxWaitingChanges / 2 && read_events()) {
    }
  }

  kj::Promise<void> wait_for_changes() {
    read_ahead();
    return changes_.empty() ? readable_.wait().then([this] { return wait_for_changes(); }) : kj::READY_NOW;
  }

  bool read_events() {
    alignas(inotify_event) std::array<char, 32768> buffer;
    const ssize_t size = ::read(inotify_.get(), buffer.data(), buffer.size());
    for (ssize_t offset = 0; offset < size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[offset]);
      handle(event);
      offset += static_cast<ssize_t>(sizeof event + event.len);
    }
    return size > 0;
  }

  void handle(const inotify_event& event) {
    const auto found = directories_.find(event.wd);
    if ((event.mask & IN_Q_OVERFLOW) != 0) {
      report({Kind::OVERFLOW, {}});
      add_children({});
    } else if (found != directories_.end() && event.len > 0) {
      handle_entry(event.mask, found->second / event.name);
    } else if ((event.mask & IN_IGNORED) != 0) {
      directories_.erase(event.wd);
    } else if (found != directories_.end() && found->second.empty() && (event.mask & kGone) != 0) {
      report({Kind::REMOVED, {}});
    }
  }

  void handle_entry(uint32_t mask, const fs::path& path) {
    if ((mask & kCreated) != 0) {
      report({Kind::CREATED, path, (mask & IN_MOVE) != 0});
      if ((mask & IN_ISDIR) != 0 && add_directory(path)) {
        add_children(path);
      }
      return;
    }
    report({(mask & kRemoved) != 0 ? Kind::REMOVED : Kind::CHANGED, path, (mask & IN_MOVE) != 0,
            (mask & IN_ATTRIB) != 0});
    if ((mask & IN_ISDIR) != 0 && (mask & IN_MOVED_FROM) != 0) {
      std::erase_if(directories_, [&](const auto& entry) {
        const bool has_moved = (entry.second / "").native().starts_with((path / "").native());
        return has_moved && (::inotify_rm_watch(inotify_.get(), entry.first), true);
      });
    }
  }

  // One that is gone or closed to this user is left out.
  bool add_directory(const fs::path& path) {
    if (!recursive_) {
      return false;
    }
    const int watch = ::inotify_add_watch(inotify_.get(), (root_ / path).c_str(), kEvents | IN_DONT_FOLLOW);
    if (watch < 0 && errno == ENOSPC) {
      fail(ErrorCode::NO_CAPACITY,
           "the guest watches as many directories as fs.inotify.max_user_watches allows");
    }
    if (watch >= 0) {
      directories_[watch] = path;
    }
    return watch >= 0;
  }

  // They may have come before their directory's watch.
  void add_children(const fs::path& directory) {
    std::error_code error;
    for (fs::directory_iterator entry(root_ / directory, error), end; recursive_ && entry != end;
         entry.increment(error)) {
      const fs::path path = directory / entry->path().filename();
      report({Kind::CREATED, path});
      if (entry->is_directory(error) && add_directory(path)) {
        add_children(path);
      }
    }
  }

  void report(Change change) {
    if (changes_.size() >= kMaxWaitingChanges) {
      change = {Kind::OVERFLOW, {}};
    }
    if ((changes_.empty() || changes_.back() != change) &&
        !change.path.filename().native().starts_with(kPartialPrefix)) {
      changes_.push_back(std::move(change));
    }
  }

  fs::path root_;
  bool recursive_;
  File inotify_;
  kj::UnixEventPort::FdObserver observer_;
  std::map<int, fs::path> directories_;  // By their watch, and from the root.
  std::deque<Change> changes_;
  Condition readable_;
  kj::ForkedPromise<void> noticing_ = nullptr;  // It only ever fails.
};

}  // namespace

api::FileWatch::Client watch_directory(kj::AsyncIoContext& io, const fs::path& path,
                                       api::Files::Depth depth) {
  return kj::heap<Watch>(io, path, depth == api::Files::Depth::RECURSIVE);
}

}  // namespace ramet::guest
