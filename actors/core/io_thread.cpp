#include "ramet/actors/core/io_thread.h"

#include <kj/async-unix.h>
#include <sys/eventfd.h>

#include <csignal>
#include <future>
#include <optional>

#include "ramet/schema/error.h"

namespace ramet {

IoThread::IoThread()
    : wake_(check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")), thread_([this] { run(); }) {}

IoThread::~IoThread() {
  post([this](kj::AsyncIoContext& /*io*/) { stopping_ = true; });
}

void IoThread::post(Job job) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  ::eventfd_write(wake_.get(), 1);
}

void IoThread::call(const Job& job) {
  auto outcome = std::make_shared<std::promise<std::optional<Failure>>>();
  auto finished = outcome->get_future();
  post([&job, outcome](kj::AsyncIoContext& io) {
    try {
      job(io);
      outcome->set_value(std::nullopt);
    } catch (...) {
      outcome->set_value(current_failure());  // KJ's exceptions must end on the thread that threw them.
    }
  });
  if (const auto failure = finished.get()) {
    fail(failure->code, failure->message);
  }
}

void IoThread::run() {
  block_signals();
  auto io = make_event_loop();
  kj::UnixEventPort::FdObserver observer(io.unixEventPort, wake_.get(),
                                         kj::UnixEventPort::FdObserver::OBSERVE_READ);
  auto woken = observer.whenBecomesReadable();
  while (!stopping_) {
    woken.wait(io.waitScope);
    // Before the jobs, since one may run the loop, which would drop an edge that nothing waits for.
    woken = observer.whenBecomesReadable();
    eventfd_t count = 0;
    ::eventfd_read(wake_.get(), &count);
    std::unique_lock lock(mutex_);
    const std::vector<Job> jobs = std::exchange(jobs_, {});
    lock.unlock();
    for (const Job& job : jobs) {
      job(io);
    }
  }
}

void block_signals() {
  sigset_t signals;
  ::sigfillset(&signals);
  for (const int fault : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP}) {
    ::sigdelset(&signals, fault);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

kj::AsyncIoContext make_event_loop() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  struct sigaction on_pipe{};
  struct sigaction on_user{};
  ::sigaction(SIGPIPE, nullptr, &on_pipe);
  ::sigaction(SIGUSR1, nullptr, &on_user);
  KJ_DEFER(::sigaction(SIGPIPE, &on_pipe, nullptr); ::sigaction(SIGUSR1, &on_user, nullptr));
  return kj::setupAsyncIo();
}

kj::Promise<void> when_stopped(const std::stop_token& stop) {
  if (!stop.stop_possible()) {
    return kj::NEVER_DONE;
  }
  auto pair = kj::newPromiseAndCrossThreadFulfiller<void>();
  const auto fulfiller = std::make_shared<decltype(pair.fulfiller)>(kj::mv(pair.fulfiller));
  return pair.promise.attach(
      kj::heap<std::stop_callback<std::function<void()>>>(stop, [fulfiller] { (*fulfiller)->fulfill(); }));
}

kj::Exception deadline_error(std::chrono::milliseconds limit, const std::string& what) {
  return to_exception({ErrorCode::DEADLINE_EXCEEDED,
                       concat(what, " within ", std::chrono::duration<double>(limit).count(), " s")});
}

}  // namespace ramet
