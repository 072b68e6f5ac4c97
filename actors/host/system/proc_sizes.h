// The sizes that files of /proc give in lines such as "MemTotal:  1234 kB". A missing line counts as zero.
#pragma once

#include <fstream>

#include "ramet/schema/size.h"

namespace ramet {

// Reads on from where the stream is.
inline uint64_t read_proc_size(std::istream& lines, std::string_view label) {
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) {
      return std::stoull(line.substr(label.size())) * kKiB;
    }
  }
  return 0;
}

inline uint64_t read_proc_size(const std::string& path, std::string_view label) {
  std::ifstream lines(path);
  return read_proc_size(lines, label);
}

}  // namespace ramet
