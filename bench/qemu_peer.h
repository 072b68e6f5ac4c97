#pragma once

#include "report.h"

namespace ramet::testing {

// The freestanding guest on QEMU with KVM.
class QemuPeer {
 public:
  explicit QemuPeer(uint64_t memory_bytes);
  QemuPeer(const QemuPeer&) = delete;
  ~QemuPeer();

  // Types a command, and waits for the guest's answer.
  void ask(char command) const;

  // Stops the guest, and migrates it to the file with no limit of speed. Returns when that is synced.
  void save(const File& file) const;

 private:
  nlohmann::json execute(const std::string& command,
                         const nlohmann::json& arguments = nlohmann::json::object(),
                         int descriptor = -1) const;

  File monitor_;
  File serial_;
  pid_t pid_ = 0;
};

}  // namespace ramet::testing
