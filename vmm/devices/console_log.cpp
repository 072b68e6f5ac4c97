#include "ramet/vmm/devices/console_log.h"

#include <unistd.h>

namespace ramet::vmm {

ConsoleLog::ConsoleLog(File file, Bytes scrollback) : file_(std::move(file)), size_(file_.size()) {
  if (size_ == 0) {
    append(scrollback);
  } else {
    recent_.assign(scrollback.begin(), scrollback.end());
  }
}

void ConsoleLog::append(Bytes bytes) {
  if (recent_.size() > 2 * kScrollbackBytes) {
    recent_.erase(recent_.begin(), recent_.end() - kScrollbackBytes);
  }
  recent_.insert(recent_.end(), bytes.begin(), bytes.end());

  size_ += std::max<ssize_t>(0, ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(size_)));
  // The slack lets a reader that has just looked at the size still find what it was promised.
  if (size_ - freed_ > 3 * kKeptBytes) {
    freed_ = size_ - 2 * kKeptBytes;
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(freed_));
  }
}

Bytes ConsoleLog::scrollback() const {
  return Bytes(recent_).last(std::min(recent_.size(), kScrollbackBytes));
}

}  // namespace ramet::vmm
