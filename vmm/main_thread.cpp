#include "ramet/vmm/main_thread.h"

#include <future>
#include <optional>
#include <thread>

#include "ramet/schema/error.h"
#include "ramet/vmm/process.h"

namespace ramet::vmm {

void MainThread::start_event_loop(std::function<kj::Promise<void>(kj::AsyncIoContext&)> serve) {
  std::thread([serve = std::move(serve)] {
    auto io = kj::setupAsyncIo();
    auto served = serve(io).then([] { end_process("the node gave up the VMM"); });
    served.wait(io.waitScope);
  }).detach();
}

std::unique_ptr<Role> MainThread::run() {
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return !tasks_.empty(); });
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    if (auto role = task()) {
      return role;
    }
  }
}

void MainThread::post(std::function<void()> action) {
  enqueue([action = std::move(action)] {
    action();
    return nullptr;
  });
}

void MainThread::call(const std::function<void()>& action) {
  call_forking([&] {
    action();
    return nullptr;
  });
}

void MainThread::call_forking(const Task& task) {
  auto outcome = std::make_shared<std::promise<std::optional<Failure>>>();
  auto finished = outcome->get_future();
  enqueue([&task, outcome]() -> std::unique_ptr<Role> {
    try {
      if (auto role = task()) {
        return role;
      }
      outcome->set_value(std::nullopt);
    } catch (...) {
      outcome->set_value(current_failure());  // KJ's exceptions must end on the thread that threw them.
    }
    return nullptr;
  });
  if (const auto failure = finished.get()) {
    fail(failure->code, failure->message);
  }
}

void MainThread::enqueue(Task task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  posted_.notify_one();
}

}  // namespace ramet::vmm
