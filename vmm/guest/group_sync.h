// Puts changes to files on the guest's disk. The calls that arrive together share one sync, so that a client
// that sends many files at once doesn't wait for the disk once for each.
#pragma once

#include <kj/async.h>

#include <set>

#include "ramet/storage/layers/file.h"

namespace ramet::guest {

class GroupSync {
 public:
  // Resolves when these files and directories are durable as they are now.
  kj::Promise<void> add(std::initializer_list<fs::path> paths);

 private:
  void sync();

  std::set<fs::path> paths_;
  kj::ForkedPromise<void> synced_ = nullptr;
};

}  // namespace ramet::guest
