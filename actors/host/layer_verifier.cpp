#include "ramet/actors/host/layer_verifier.h"

#include <sys/resource.h>

#include "ramet/schema/error.h"
#include "ramet/storage/catalog/chain.h"

namespace ramet {
namespace {

constexpr int kBackgroundNiceness = 19;

// The guests that have just started have the disk first.
constexpr std::chrono::seconds kHeadStart{1};

}  // namespace

void LayerVerifier::add(const std::string& top) {
  const std::lock_guard lock(mutex_);
  tops_.insert(top);
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }
  added_.notify_one();
}

void LayerVerifier::verify(const std::string& top, const std::stop_token& stop) const {
  try {
    storage::verify_chain_in_background(services_.catalog, top, stop);
  } catch (const kj::Exception&) {
    // It may have been deleted meanwhile.
    if (!stop.stop_requested() && services_.catalog.find_layer(LayerId(top))) {
      throw;
    }
  }
}

void LayerVerifier::run(const std::stop_token& stop) {
  ::setpriority(PRIO_PROCESS, 0, kBackgroundNiceness);
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested() && added_.wait(lock, stop, [this] { return !tops_.empty(); })) {
    added_.wait_for(lock, stop, kHeadStart, [] { return false; });
    const std::set<std::string> tops = std::exchange(tops_, {});
    lock.unlock();
    for (const std::string& top : tops) {
      try {
        verify(top, stop);
      } catch (...) {
        services_.log->error("stored memory has failed its check: {}", current_failure().message);
      }
    }
    lock.lock();
  }
}

}  // namespace ramet
