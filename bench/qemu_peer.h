// Does with QEMU what the benchmarks do with Ramet.
#pragma once

#include "qemu.h"

namespace ramet::testing {

struct MigrationTimes {
  double pause_millis = 0;
  double total_millis = 0;
};

struct QemuMachine {
  Words arguments;
  uint64_t memory_bytes = 0;

  static QemuMachine freestanding(uint64_t memory_bytes);
};

// A saved guest, in memory. Without `ram`, the state holds that too.
struct QemuImage {
  File ram;
  File state;
  double pause_millis = 0;
};

// QEMU's recipes for Ramet's jobs.
class QemuPeer : public Qemu {
 public:
  enum class Speed { kDefault, kUnlimited };  // Of a migration.
  struct Incoming {};

  // These boot, on huge pages or, for stop_and_copy(), on an empty file.
  explicit QemuPeer(const QemuMachine& machine);
  QemuPeer(const QemuMachine& machine, File ram);

  // This returns when the guest runs. The image's RAM is mapped privately.
  QemuPeer(const QemuMachine& machine, const QemuImage& image);

  QemuPeer(const QemuMachine& machine, Incoming role);

  // For the freestanding guest.
  void await_ready() { read_until("ready 0\n"); }
  std::string ask(char command);

  // Saves the devices, copies the RAM's file, and lets the guest run on.
  QemuImage stop_and_copy();

  // The guest runs on at once, and waits at each page that it writes before QEMU has saved it.
  QemuImage snapshot_in_background(const std::function<void()>& meanwhile = [] {});

  // Stops the guest, and returns when all of it is synced.
  void save(const File& file);

  // Over TLS on the loopback. The pause is QEMU's own figure, which ends before the target runs the guest.
  MigrationTimes migrate_to(QemuPeer& target, const fs::path& certificates, Speed speed);

 private:
  QemuPeer(const QemuMachine& machine, const QemuImage& image, const File& own_state);

  void prepare_migration(const char* capability = nullptr, Speed speed = Speed::kUnlimited);
  void begin_saving(const File& file);
  void await_migration() { await_event("MIGRATION", {{"status", "completed"}}); }

  File ram_;
};

}  // namespace ramet::testing
