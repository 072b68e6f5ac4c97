// Threads that take slow jobs off a device's thread. They start when jobs find none free, and end when they
// have had none for a while. They work only while the devices' gate is open, so a pause waits for the jobs
// that have begun and for no others.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <vector>

#include "ramet/vmm/gate.h"

namespace ramet::vmm {

class Workers {
 public:
  // A job that returns false stays first in line, and is tried again after a while. It must not throw.
  using Job = std::function<bool()>;

  Workers(Gate& gate, size_t max_threads) : gate_(gate), max_threads_(max_threads) {}
  Workers(const Workers&) = delete;

  // The gate must be open or dismissed.
  ~Workers();

  // The next three are for one thread at a time. Jobs begin in the order in which they were added.
  void add(Job job);

  // Starts a thread if jobs need one. Returns false if the host refuses, and no thread is there to do them.
  [[nodiscard]] bool staff();

  // Drops the jobs that wait, and returns when none is under way.
  void cancel();

 private:
  void work();
  [[nodiscard]] bool do_next_job();

  Gate& gate_;
  size_t max_threads_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable job_ended_;
  std::deque<Job> waiting_;
  size_t under_way_ = 0;
  bool is_ending_ = false;
  std::vector<std::thread::id> retired_;  // Those of the threads that take no more jobs.

  std::vector<std::jthread> threads_;
};

}  // namespace ramet::vmm
