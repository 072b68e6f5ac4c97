#include "ramet/actors/host/system/memory.h"

#include "ramet/actors/host/system/proc_sizes.h"
#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

HostMemory read_host_memory() {
  std::istringstream lines(read_file("/proc/meminfo"));
  return {read_proc_size(lines, "MemTotal:"), read_proc_size(lines, "MemAvailable:")};
}

ProcessMemory measure_sharing(uint32_t pid) {
  std::ifstream pages(concat("/proc/", pid, "/smaps_rollup"));
  // In the file's order.
  ProcessMemory memory;
  memory.shared_bytes += read_proc_size(pages, "Shared_Clean:");
  memory.shared_bytes += read_proc_size(pages, "Shared_Dirty:");
  memory.private_bytes += read_proc_size(pages, "Private_Clean:");
  memory.private_bytes += read_proc_size(pages, "Private_Dirty:");
  return memory;
}

uint64_t measure_process_bytes(uint32_t pid) {
  return read_proc_size(concat("/proc/", pid, "/smaps_rollup"), "Pss:") +
         read_proc_size(concat("/proc/", pid, "/status"), "VmPTE:");
}

}  // namespace ramet
