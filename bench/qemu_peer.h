#pragma once

#include "report.h"

namespace ramet::testing {

struct MigrationTimes {
  double pause_millis = 0;
  double total_millis = 0;
};

// The freestanding guest on QEMU with KVM.
class QemuPeer {
 public:
  enum class Speed { kDefault, kUnlimited };  // Of a migration.
  enum class Role { kBooting, kIncoming };

  explicit QemuPeer(uint64_t memory_bytes, Speed speed = Speed::kUnlimited, Role role = Role::kBooting);
  QemuPeer(const QemuPeer&) = delete;
  ~QemuPeer();

  // Types a command, and waits for the guest's answer.
  std::string ask(char command) const;
  void type(char command) const;

  // Stops the guest, and migrates it to the file with no limit of speed. Returns when that is synced.
  void save(const File& file) const;

  // Over TLS on the loopback. The pause is QEMU's own figure, which ends before the target runs the guest.
  [[nodiscard]] MigrationTimes migrate_to(const QemuPeer& target, const fs::path& certificates) const;

 private:
  nlohmann::json await_migration() const;
  nlohmann::json execute(const std::string& command,
                         const nlohmann::json& arguments = nlohmann::json::object(),
                         int descriptor = -1) const;

  File monitor_;
  File serial_;
  pid_t pid_ = 0;
};

}  // namespace ramet::testing
