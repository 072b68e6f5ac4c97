#include "ramet/vmm/kvm/kick.h"

#include <unistd.h>

#include <csignal>

#include "ramet/schema/error.h"

namespace ramet::vmm {
namespace {

// KJ has SIGUSR1.
int kick_signal() {
  return SIGRTMIN;
}

}  // namespace

Kick::Kick() {
  struct sigaction interrupt_only{};
  interrupt_only.sa_handler = [](int /*signal*/) {};
  interrupt_only.sa_flags = SA_RESTART;
  check(::sigaction(kick_signal(), &interrupt_only, nullptr), "handle a signal");
}

Kick::~Kick() {
  if (timer_) {
    ::timer_delete(*timer_);
  }
}

void Kick::aim_at_this_thread() {
  const std::lock_guard lock(mutex_);
  if (timer_) {
    return;
  }
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kick_signal();
  event._sigev_un._tid = ::gettid();
  timer_t timer{};
  check(::timer_create(CLOCK_MONOTONIC, &event, &timer), "make a vCPU's timer");
  timer_ = timer;
}

void Kick::send() {
  constexpr itimerspec kAtOnce{{0, 0}, {0, 1}};
  const std::lock_guard lock(mutex_);
  if (timer_) {
    check(::timer_settime(*timer_, 0, &kAtOnce, nullptr), "interrupt a vCPU");
  }
}

}  // namespace ramet::vmm
