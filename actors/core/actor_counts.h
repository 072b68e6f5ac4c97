// Counts a node's actors by kind, in an actor system that may have others too. Any thread may use it.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace ramet {

class ActorCounts {
 public:
  // Counts as one until its last copy is gone.
  using Entry = std::shared_ptr<void>;

  Entry enter(const char* kind);
  [[nodiscard]] std::map<std::string, uint32_t> counts() const;
  void await_none() const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable emptied_;
  std::map<std::string, uint32_t> counts_;
  size_t total_ = 0;
};

}  // namespace ramet
