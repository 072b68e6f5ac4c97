// A number of slots that no owner can take all of. An owner gets another slot only while it has fewer than
// are free, which is half of them if it is alone. Its first slot may come from a reserve of the same size.
// Any thread may use it, and copies share their slots.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace ramet {

class FairLimit {
 public:
  // A slot is given back with its last copy, which may outlive the limit.
  using Slot = std::shared_ptr<void>;

  explicit FairLimit(size_t total) : total_(total) {}

  // Null if the owner has its share.
  [[nodiscard]] Slot try_take(const std::string& owner);

 private:
  struct Account {
    std::mutex mutex;
    std::map<std::string, size_t> held;
    size_t taken = 0;
  };

  size_t total_;
  std::shared_ptr<Account> account_ = std::make_shared<Account>();
};

}  // namespace ramet
