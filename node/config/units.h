// Quantities as people write them. Each throws `invalidArgument`.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ramet {

uint32_t parse_count(const std::string& text);

// "512M", "1.5GiB", "4096". Every unit is a power of 1024.
uint64_t parse_size(const std::string& text);

// "500ms", "1.5s", "2m", "1h". A bare number is seconds.
std::chrono::milliseconds parse_duration(const std::string& text);

}  // namespace ramet
