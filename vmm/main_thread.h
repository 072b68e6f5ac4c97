// The VMM's main thread, which pauses, saves and forks for the process's role.
#pragma once

#include <kj/async-io.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace ramet::vmm {

// What a VMM process is: a running VM, or a keeper. Each makes the other by fork().
class Role {
 public:
  virtual ~Role() = default;

  // Returns only in a forked child, with the role that it takes on. The child must never destroy this one,
  // whose threads and descriptors it doesn't have. A loop in main() keeps the stack flat at any depth of
  // forks.
  virtual std::unique_ptr<Role> run() = 0;
};

// The thread that forks. An event loop doesn't survive fork(), so this thread never has one, and a second
// thread serves RPC and hands it tasks.
class MainThread {
 public:
  // Returns null, except in the child of a fork.
  using Task = std::function<std::unique_ptr<Role>()>;

  // Starts the second thread. When it ends, so does the process.
  static void start_event_loop(std::function<kj::Promise<void>(kj::AsyncIoContext&)> serve);

  // Runs tasks, until one returns a role.
  std::unique_ptr<Role> run();

  void post(std::function<void()> action);

  // These wait for the result, and pass exceptions on. The caller holds no lock meanwhile, so a fork inherits
  // none.
  void call(const std::function<void()>& action);
  void call_forking(const Task& task);

 private:
  void enqueue(Task task);

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Task> tasks_;
};

}  // namespace ramet::vmm
