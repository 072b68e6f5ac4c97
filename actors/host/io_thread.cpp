#include "ramet/actors/host/io_thread.h"

#include <kj/async-unix.h>
#include <sys/eventfd.h>

#include <future>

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
  auto task = std::make_shared<std::packaged_task<void(kj::AsyncIoContext&)>>(std::cref(job));
  auto finished = task->get_future();
  post([task](kj::AsyncIoContext& io) { (*task)(io); });
  finished.get();
}

void IoThread::run() {
  auto io = kj::setupAsyncIo();
  kj::UnixEventPort::FdObserver observer(io.unixEventPort, wake_.get(),
                                         kj::UnixEventPort::FdObserver::OBSERVE_READ);
  while (!stopping_) {
    // The loop runs only here, so it sees no edge before this promise exists.
    observer.whenBecomesReadable().wait(io.waitScope);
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

kj::Exception deadline_error(std::chrono::milliseconds limit, const std::string& what) {
  return to_exception({ErrorCode::DEADLINE_EXCEEDED,
                       concat(what, " within ", std::chrono::duration<double>(limit).count(), " s")});
}

}  // namespace ramet
