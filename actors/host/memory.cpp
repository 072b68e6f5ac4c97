#include "ramet/actors/host/memory.h"

#include <fstream>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"
#include "ramet/storage/file.h"

namespace ramet {
namespace {

// From lines such as "MemTotal:  1234 kB".
uint64_t bytes_in(std::istream& lines, std::string_view label) {
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) {
      return std::stoull(line.substr(label.size())) * kKiB;
    }
  }
  return 0;
}

}  // namespace

HostMemory read_host_memory() {
  std::istringstream lines(read_file("/proc/meminfo"));
  return {bytes_in(lines, "MemTotal:"), bytes_in(lines, "MemAvailable:")};
}

ProcessMemory measure_sharing(uint32_t pid) {
  std::ifstream pages(concat("/proc/", pid, "/smaps_rollup"));
  // In the file's order.
  ProcessMemory memory;
  memory.shared_bytes += bytes_in(pages, "Shared_Clean:");
  memory.shared_bytes += bytes_in(pages, "Shared_Dirty:");
  memory.private_bytes += bytes_in(pages, "Private_Clean:");
  memory.private_bytes += bytes_in(pages, "Private_Dirty:");
  return memory;
}

uint64_t measure_process_bytes(uint32_t pid) {
  std::ifstream pages(concat("/proc/", pid, "/smaps_rollup"));
  std::ifstream status(concat("/proc/", pid, "/status"));
  return bytes_in(pages, "Pss:") + bytes_in(status, "VmPTE:");
}

}  // namespace ramet
