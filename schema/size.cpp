#include "ramet/schema/size.h"

#include <array>
#include <iomanip>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

void require_in_steps(const char* what, uint64_t bytes, uint64_t least, uint64_t most, uint64_t step) {
  if (bytes < least || bytes > most) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must be from ", format_bytes(least), " to ", format_bytes(most),
         ", not ", format_bytes(bytes));
  }
  if (bytes % step != 0) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must be a multiple of ", format_bytes(step), ", and ", bytes,
         " bytes is not");
  }
}

}  // namespace

std::string format_bytes(uint64_t bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= kKiB; ++unit) {
    value /= kKiB;
  }
  return concat(std::setprecision(4), value, " ", kUnits.at(unit));
}

void require_valid_cpus(uint64_t count) {
  if (count < 1 || count > api::MAX_CPUS) {
    fail(ErrorCode::INVALID_ARGUMENT, "a VM must have from 1 to ", api::MAX_CPUS, " CPUs, not ", count);
  }
}

void require_valid_memory(uint64_t bytes) {
  require_in_steps("a VM's memory", bytes, api::MIN_MEMORY_BYTES, api::MAX_MEMORY_BYTES, kHugePageBytes);
}

void require_valid_disk(uint64_t bytes) {
  require_in_steps("a VM's disk", bytes, kMiB, api::MAX_DISK_BYTES, kMiB);
}

void require_valid_size(api::VmSize::Reader size) {
  require_valid_cpus(size.getCpus());
  require_valid_memory(size.getMemoryBytes());
  require_valid_disk(size.getDiskBytes());
}

}  // namespace ramet
