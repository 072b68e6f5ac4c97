// Where a guest's serial output goes: a file whose offsets keep growing, and of which only the end takes
// space.
#pragma once

#include "ramet/schema/control.capnp.h"
#include "ramet/schema/size.h"
#include "ramet/storage/layers/file.h"

namespace ramet::vmm {

class ConsoleLog {
 public:
  static constexpr uint64_t kKeptBytes = control::CONSOLE_BYTES;
  static constexpr uint64_t kScrollbackBytes = 32 * kKiB;

  // An empty file begins with `scrollback`.
  ConsoleLog(File file, Bytes scrollback);

  // A full disk loses output, and doesn't stop the guest.
  void append(Bytes bytes);

  [[nodiscard]] Bytes scrollback() const;
  [[nodiscard]] const File& file() const { return file_; }

 private:
  File file_;
  uint64_t size_;
  uint64_t freed_ = 0;
  std::vector<uint8_t> recent_;
};

}  // namespace ramet::vmm
