#include "ramet/actors/host/system/vmm_process.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include "ramet/actors/host/system/program.h"
#include "ramet/schema/error.h"

namespace ramet {

JailUser JailUser::of(const JailSettings& jail) {
  JailUser ids{::geteuid(), ::getegid()};
  if (jail.enabled && ids.uid == 0) {
    const passwd* user = ::getpwnam(jail.user.c_str());
    if (user == nullptr || user->pw_uid == 0) {
      fail(ErrorCode::INVALID_ARGUMENT, "jail.user must name a user other than root, not '",
           printable(jail.user), "'");
    }
    ids = {user->pw_uid, user->pw_gid};
  }
  if (jail.enabled && !jail.group.empty()) {
    const group* entry = ::getgrnam(jail.group.c_str());
    if (entry == nullptr || entry->gr_gid == 0) {
      fail(ErrorCode::INVALID_ARGUMENT, "jail.group must name a group other than root, not '",
           printable(jail.group), "'");
    }
    ids.gid = entry->gr_gid;
  }
  return ids;
}

File open_userfaultfd() {
  return File(::open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
}

pid_t start_vmm(const NodeSettings& settings, JailUser user, const VmmTask& task, const File& errors) {
  const File kvm = File::open(settings.kvm_device, O_RDWR);
  const File userfaultfd = open_userfaultfd();
  const auto preparation = task.with([&](auto root) {
    root.setVersion(control::PROTOCOL_VERSION);
    root.setKvm(kvm.get());
    root.setUserfaultfd(userfaultfd.get());
    if (settings.jail.enabled) {
      root.getJail().setUid(user.uid);
      root.getJail().setGid(user.gid);
    }
  });
  const File input = make_memory_file("preparation");
  input.write_at(0, preparation.bytes());
  Program program{{settings.vmm_program}, input.get(), -1, errors.get(), {kvm.get()}};
  // A guest that breaks into its VMM must not find the bucket's credentials there.
  program.environment.emplace();
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("AWS_")) {
      program.environment->emplace_back(*variable);
    }
  }
  if (userfaultfd) {
    program.inherited.push_back(userfaultfd.get());
  }
  if (task->isLauncher()) {
    program.inherited.push_back(task->getLauncher());
  }
  return program.start();
}

void require_passed_trial(const File& last_words) {
  const std::string words = last_words.read_all();
  if (words.empty()) {
    fail(ErrorCode::UNAVAILABLE, "the VMM was killed while it tried the CPU");
  }
  if (words != view(control::CAN_RUN.get())) {
    const Failure failure = parse_failure(words);
    fail(failure.code, printable(failure.message));
  }
}

}  // namespace ramet
