#include "ramet/vmm/boot/pvh.h"

#include <sys/mman.h>

#include <array>

#include "ramet/schema/error.h"
#include "ramet/vmm/boot/acpi.h"
#include "ramet/vmm/boot/kernel.h"
#include "ramet/vmm/layout.h"

namespace ramet::vmm {
namespace {

constexpr size_t kMaxCommandLineBytes = 2047;

// On hardware-reduced ACPI, Linux reboots by jumping to the BIOS. This is ours.
constexpr std::array<uint8_t, 8> kResetCode = {0xba,
                                               layout::kResetPort % 256,
                                               layout::kResetPort / 256,  // mov dx, port
                                               0xb0,
                                               layout::kResetValue,  // mov al, value
                                               0xee,                 // out dx, al
                                               0xeb,
                                               0xfe};  // jmp .

// These three are laid out by Xen's PVH boot ABI.
struct Module {
  uint64_t address = 0;
  uint64_t size = 0;
  std::array<uint64_t, 2> unused{};
};

struct MemoryRange {
  enum Type : uint64_t { kRam = 1, kReserved = 2 };

  uint64_t address = 0;
  uint64_t size = 0;
  Type type = kRam;
};

struct StartInfo {
  uint32_t magic = 0x336ec578;
  uint32_t version = 1;
  uint32_t flags = 0;
  uint32_t module_count = 0;
  uint64_t modules = 0;
  uint64_t command_line = layout::kCommandLine;
  uint64_t acpi_root = 0;
  uint64_t memory_map = 0;
  uint64_t memory_range_count = 0;
};

std::vector<MemoryRange> memory_map(const GuestMemory& memory) {
  std::vector<MemoryRange> ranges = {
      {0, layout::kBaseMemoryEnd},
      {layout::kBaseMemoryEnd, layout::kExtendedMemory - layout::kBaseMemoryEnd, MemoryRange::kReserved}};
  for (const auto& region : memory.regions()) {
    const uint64_t start = std::max(region.guest_address, layout::kExtendedMemory);
    ranges.push_back({start, region.guest_address + region.bytes.size() - start});
  }
  return ranges;
}

// At the top of low memory, clear of the kernel's early allocations.
Module load_initramfs(const GuestMemory& memory, const File& file, uint64_t kernel_end) {
  const uint64_t size = file.size();
  const uint64_t top = memory.regions().front().bytes.size();
  if (kernel_end + size + kPageBytes > top) {
    fail(ErrorCode::INVALID_ARGUMENT, "the kernel and its initramfs of ", format_bytes(size),
         " don't fit in ", format_bytes(top), " of memory");
  }
  const uint64_t address = (top - size) / kPageBytes * kPageBytes;
  file.read_at(0, memory.at(address, size));
  return {address, size};
}

}  // namespace

uint32_t prepare_pvh_boot(const GuestMemory& memory, const BootFiles& files, uint32_t cpus) {
  if (files.command_line.size() > kMaxCommandLineBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "the kernel's command line is longer than ", kMaxCommandLineBytes,
         " bytes");
  }
  if (files.kernel.size() == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot boot the kernel: the file is empty");
  }
  // After a reboot, the last kernel's data is still there.
  const MutableBytes firmware_area = memory.at(0, layout::kExtendedMemory);
  std::fill(firmware_area.begin(), firmware_area.end(), 0);
  memory.write(layout::kResetVector, kResetCode);

  const LoadedKernel kernel =
      load_kernel(memory, Mapping(files.kernel.size(), MAP_PRIVATE, files.kernel.get()).bytes());
  memory.write(layout::kCommandLine, bytes_of(std::string_view(files.command_line)));

  StartInfo info;
  info.acpi_root = write_acpi_tables(memory, cpus);
  info.modules = layout::kStartInfo + sizeof info;
  if (files.initramfs) {
    info.module_count = 1;
    memory.write(info.modules, object_bytes(load_initramfs(memory, files.initramfs, kernel.end_address)));
  }
  info.memory_map = info.modules + sizeof(Module);
  for (const MemoryRange& range : memory_map(memory)) {
    memory.write(info.memory_map + info.memory_range_count++ * sizeof range, object_bytes(range));
  }
  memory.write(layout::kStartInfo, object_bytes(info));
  return kernel.entry_point;
}

}  // namespace ramet::vmm
