// Starts one `ramet-vmm` process, as the user whom the jail's settings name.
#pragma once

#include "ramet/actors/core/settings.h"
#include "ramet/schema/control.capnp.h"

namespace ramet {

using VmmTask = Message<control::Preparation>;

struct JailUser {
  // Throws if the settings name a user or a group that can't be used.
  static JailUser of(const JailSettings& jail);

  uid_t uid;
  gid_t gid;
};

// The device with which a VMM loads memory on demand, or nothing if this process may not use it.
File open_userfaultfd();

// The caller must reap it. Without a file for its `errors`, they are dropped.
pid_t start_vmm(const NodeSettings& settings, JailUser user, const VmmTask& task, const File& errors);

// For a VMM that has tried a CPU, and has ended. Throws what it found wrong.
void require_passed_trial(const File& last_words);

}  // namespace ramet
