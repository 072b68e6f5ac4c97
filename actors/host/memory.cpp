#include "ramet/actors/host/memory.h"

#include <fstream>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet {
namespace {

// From a file in /proc with lines such as "MemTotal:  1234 kB".
uint64_t read_bytes(const std::string& path, std::string_view label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) {
      return std::stoull(line.substr(label.size())) * kKiB;
    }
  }
  return 0;
}

}  // namespace

HostMemory read_host_memory() {
  return {read_bytes("/proc/meminfo", "MemTotal:"), read_bytes("/proc/meminfo", "MemAvailable:")};
}

uint64_t measure_process_bytes(uint32_t pid) {
  return read_bytes(concat("/proc/", pid, "/smaps_rollup"), "Pss:") +
         read_bytes(concat("/proc/", pid, "/status"), "VmPTE:");
}

}  // namespace ramet
