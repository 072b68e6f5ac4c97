// Interrupts one thread's KVM_RUN with a signal. It goes through a timer, which can reach only this process's
// threads. So the jail allows no call that sends signals, with which a fork could reach its relatives.
#pragma once

#include <ctime>
#include <mutex>
#include <optional>

namespace ramet::vmm {

class Kick {
 public:
  Kick();
  Kick(const Kick&) = delete;
  ~Kick();

  // Does nothing after the first time.
  void aim_at_this_thread();

  // Does nothing before that.
  void send();

 private:
  std::mutex mutex_;
  std::optional<timer_t> timer_;
};

}  // namespace ramet::vmm
