// The subjects whose entries in the bucket may be out of date, and those who wait for them. It is only in
// memory: a node that starts puts all subjects into it. Any thread may use it.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "ramet/schema/error.h"

namespace ramet::storage {

class Backlog {
 public:
  // It is called once, on any thread, with the failure if there is one.
  using Done = std::function<void(const std::optional<Failure>&)>;

  struct Summary {
    size_t subjects = 0;
    std::chrono::nanoseconds lag{};
    std::string problem;
  };

  void add(const std::set<std::string>& subjects);

  // Changes are numbered. What is read from the catalog after this call has all of them up to the result.
  [[nodiscard]] uint64_t last_change() const;

  // The one that has waited longest comes first. One that has just failed is left out.
  [[nodiscard]] std::vector<std::string> due() const;

  // The VMs whose latest state has not been stored for so long.
  [[nodiscard]] std::vector<std::string> stalled(std::chrono::seconds time) const;

  [[nodiscard]] bool has_changed_since(const std::string& subject, uint64_t change) const;
  [[nodiscard]] bool has(const std::string& subject) const { return has_changed_since(subject, 0); }
  [[nodiscard]] Summary summary() const;

  // The bucket has each of these subjects as it was at that change.
  void settle(const std::map<std::string, uint64_t>& changes);

  // One subject can't be sent for now. Those who wait for it fail.
  void note_failure(const std::string& subject, const Failure& failure);
  void set_stalled(const std::string& subject, bool is_stalled);

  // Waits for the changes so far, of one subject or with an empty one of all.
  void await(std::string subject, Done done);
  void fail_all(const Failure& failure);

 private:
  using Clock = std::chrono::steady_clock;

  struct Item {
    uint64_t first_change = 0;
    uint64_t last_change = 0;
    Clock::time_point since;
    Clock::time_point last_changed{};
    Clock::time_point not_before{};
    std::optional<Clock::time_point> stalled_since{};
    std::optional<Failure> failure{};
  };

  struct Waiter {
    std::string subject;
    uint64_t change = 0;
    Done done;
  };

  // Ends the waits that are over, and needs the lock, which it gives up.
  void answer(std::unique_lock<std::mutex> lock);

  mutable std::mutex mutex_;
  std::map<std::string, Item> items_;
  std::list<Waiter> waiters_;
  uint64_t last_change_ = 0;
};

}  // namespace ramet::storage
