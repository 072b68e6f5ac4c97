#include "ramet/actors/fleet/link.h"

namespace ramet::fleet {

using Clock = std::chrono::steady_clock;

struct Link::Loop {
  // A dial can take long to fail, so the calls that waited for it share its failure.
  Clock::time_point dial_failed_at;
  Failure dial_failure;
  std::shared_ptr<Tenant> tenant;
  kj::TaskSet tasks{ignore_failures()};
};

// Finishes when it is let go, which happens to the work that is under way when the link closes.
struct Link::Job {
  Job(Call work, Finish listener, std::stop_token token)
      : call(std::move(work)), finish(std::move(listener)), stop(std::move(token)) {}
  Job(const Job&) = delete;
  ~Job() { finish(outcome); }

  Call call;
  Finish finish;
  std::stop_token stop;
  Clock::time_point due = Clock::now();
  std::optional<Failure> outcome = Failure{ErrorCode::UNAVAILABLE, "the fleet is closed"};
};

Link::~Link() {
  close();
}

Link::Link(Dial dial) : dial_(std::move(dial)), thread_(std::make_unique<IoThread>()) {
  thread_->call([this](kj::AsyncIoContext& /*io*/) { loop_ = std::make_unique<Loop>(); });
}

void Link::run(Call call, Finish finish, std::chrono::milliseconds delay, const std::stop_token& stop) {
  // A job has one owner at a time, so it finishes on the link's thread, unless that has ended.
  post([this, delay, job = std::make_shared<Job>(std::move(call), std::move(finish), stop)](
           kj::AsyncIoContext& io) mutable {
    if (delay.count() == 0) {
      begin(io, std::exchange(job, nullptr));
      return;
    }
    // A dial can't wait inside the event loop.
    loop_->tasks.add(
        io.provider->getTimer().afterDelay(to_kj(delay)).then([this, job = std::move(job)]() mutable {
          job->due = Clock::now();
          post([this, job = std::move(job)](kj::AsyncIoContext& later) { begin(later, job); });
        }));
  });
}

void Link::post(IoThread::Job job) {
  const std::lock_guard lock(mutex_);
  if (thread_) {
    thread_->post(std::move(job));
  }
}

void Link::dial(kj::AsyncIoContext& io, const Job& job) {
  if (job.due > loop_->dial_failed_at) {
    try {
      loop_->tenant = dial_(io);
      return;
    } catch (...) {
      loop_->dial_failure = current_failure();
      loop_->dial_failed_at = Clock::now();
    }
  }
  fail(loop_->dial_failure.code, loop_->dial_failure.message);
}

void Link::begin(kj::AsyncIoContext& io, const std::shared_ptr<Job>& job) {
  try {
    if (!loop_->tenant) {
      dial(io, *job);
    }
    const std::shared_ptr<Tenant> tenant = loop_->tenant;
    auto calling = job->call(*tenant).exclusiveJoin(
        when_stopped(job->stop).then([] { fail(ErrorCode::UNAVAILABLE, "the call was cancelled"); }));
    auto ended = calling.then([job] { job->outcome.reset(); },
                              [this, job, used = tenant.get()](kj::Exception&& failure) {
                                job->outcome = to_failure(failure);
                                if (is_disconnect(failure) && loop_->tenant.get() == used) {
                                  loop_->tenant.reset();
                                }
                              });
    loop_->tasks.add(ended.attach(kj::cp(tenant)));
  } catch (...) {
    job->outcome = current_failure();
  }
}

bool Link::is_closed() {
  const std::lock_guard lock(mutex_);
  return !thread_;
}

void Link::close() {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<IoThread> thread = std::move(thread_);
  lock.unlock();
  if (thread) {
    thread->call([this](kj::AsyncIoContext& io) {
      loop_.reset();
      io.waitScope.poll();
    });
  }
}

}  // namespace ramet::fleet
