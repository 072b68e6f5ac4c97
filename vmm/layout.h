// Where things lie in the guest's address space. boot/dsdt.asl tells the guest the same, and stored snapshots
// depend on all of it: add to this, and move nothing.
#pragma once

#include "ramet/schema/size.h"

namespace ramet::vmm::layout {

constexpr uint64_t kStartInfo = 0x6000;
constexpr uint64_t kCommandLine = 0x20000;
constexpr uint64_t kBaseMemoryEnd = 0xa0000;
constexpr uint64_t kAcpiTables = 0xe0000;
constexpr uint64_t kGenerationId = 0xff000;
constexpr uint64_t kResetVector = 0xffff0;
constexpr uint64_t kExtendedMemory = kMiB;

// RAM beyond the first 3 GiB goes on at 4 GiB, above the devices.
constexpr uint64_t kLowMemoryEnd = 3 * kGiB;
constexpr uint64_t kHighMemory = 4 * kGiB;

constexpr uint64_t kVirtioBase = 0xd0000000;
constexpr uint64_t kVirtioStride = 0x1000;
constexpr uint64_t kIoApic = 0xfec00000;
constexpr uint64_t kLocalApic = 0xfee00000;
constexpr uint64_t kTaskStateSegment = 0xfffbd000;

constexpr uint16_t kSerialPort = 0x3f8;
constexpr uint16_t kSerialPortCount = 8;
constexpr uint16_t kSleepPort = 0x600;
constexpr uint16_t kResetPort = 0x601;
constexpr uint8_t kSleepOff = 5 << 2 | 1 << 5;  // Sleep type 5, and "enable".
constexpr uint8_t kResetValue = 1;

constexpr uint32_t kSerialIrq = 4;
constexpr uint32_t kVirtioFirstIrq = 16;
constexpr uint32_t kGenerationIrq = 23;

}  // namespace ramet::vmm::layout
