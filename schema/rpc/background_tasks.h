// Work on an event loop that goes on when its caller is gone.
#pragma once

#include <optional>

#include "ramet/schema/error.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet {

class BackgroundTasks {
 public:
  // Its failure is ignored.
  void add(kj::Promise<void> task) {
    if (!is_stopped_) {
      tasks_->add(kj::mv(task));
    }
  }

  // Dropping the result doesn't cancel the work.
  template <typename Value>
  kj::Promise<Value> to_its_end(kj::Promise<Value> work) {
    auto shared = until_stopped(kj::mv(work)).fork();
    if constexpr (std::is_void_v<Value>) {
      add(shared.addBranch());
    } else {
      add(done(shared.addBranch()));
    }
    return shared.addBranch();
  }

  template <typename Value>
  kj::Promise<Value> until_stopped(kj::Promise<Value> work) {
    return is_stopped_ ? stopping() : canceler_.wrap(kj::mv(work));
  }

  void require_running() const {
    if (is_stopped_) {
      kj::throwFatalException(stopping());
    }
  }

  // Those who wait for work get `unavailable`, now and later.
  void refuse_more() {
    is_stopped_ = true;
    canceler_.cancel(stopping());
  }

  // That, and then it ends all the work.
  void stop() {
    refuse_more();
    tasks_.reset();
  }

 private:
  static kj::Exception stopping() { return to_exception({ErrorCode::UNAVAILABLE, "the node is stopping"}); }

  bool is_stopped_ = false;
  kj::Canceler canceler_;
  std::optional<kj::TaskSet> tasks_{std::in_place, ignore_failures()};
};

}  // namespace ramet
