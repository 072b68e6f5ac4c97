// Part of ramet-vmm in a sanitized build.

#include <pthread.h>
#include <sanitizer/common_interface_defs.h>
#include <sched.h>
#include <unistd.h>

#include <array>

#include "ramet/schema/size.h"

namespace {

// Else glibc gives a fork's threads the stacks, and so the ids, of its parent's. The thread sanitizer takes
// those for alive.
void outgrow_abandoned_stacks() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  ::pthread_getattr_default_np(&attributes);
  ::pthread_attr_getstacksize(&attributes, &bytes);
  ::pthread_attr_setstacksize(&attributes, bytes + ramet::kPageBytes);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);
}

// The sanitizer needs the names of functions for a report, and even to see that a race is a suppressed one.
void load_symbols() {
  std::array<char, 256> name{};
  ::__sanitizer_symbolize_pc(__builtin_return_address(0), "%f", name.data(), name.size());
}

[[gnu::constructor]] void adapt_sanitizer() {
  // No file can be opened in the jail, so a report becomes the VMM's last words.
  ::__sanitizer_set_report_path("stderr");
  load_symbols();
  ::pthread_atfork(nullptr, nullptr, outgrow_abandoned_stacks);
}

}  // namespace

// A sanitizer asks this before it colours a report, and the jail forbids the system call behind it.
extern "C" int isatty(int /*descriptor*/) noexcept {
  return 0;
}

#ifdef __SANITIZE_THREAD__
// The thread sanitizer takes each clone() for a fork, and so resets its own state in memory that the child
// shares with the VMM. That child only keeps a migrated VM's memory from being freed at once, so the VMM does
// without it.
extern "C" int clone(int (* /*function*/)(void*), void* /*stack*/, int /*flags*/, void* /*argument*/,
                     ...) noexcept {
  return 0;
}
#endif
