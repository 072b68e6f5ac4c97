#include "ramet/node/config/units.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet {
namespace {

// CLI11 has such a parser, but it reads "010M" as octal, and rounds fractions to six digits.
double parse_quantity(const std::string& text, const std::map<std::string, double>& units,
                      const char* expected) {
  constexpr double kLargest = 1e15;  // A double holds every whole number up to here.
  double number = -1;
  const char* end = text.data() + text.size();
  std::string unit(std::from_chars(text.data(), end, number, std::chars_format::fixed).ptr, end);
  std::erase(unit, ' ');
  std::transform(unit.begin(), unit.end(), unit.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  const auto factor = units.find(unit);
  if (factor == units.end() || !(number >= 0 && number * factor->second <= kLargest)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' is not ", expected);
  }
  return number * factor->second;
}

}  // namespace

uint32_t parse_count(const std::string& text) {
  uint32_t count = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, count);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' is not a count, such as 2");
  }
  return count;
}

uint64_t parse_size(const std::string& text) {
  std::map<std::string, double> bytes = {{"", 1}, {"b", 1}};
  double factor = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    factor *= kKiB;
    bytes[prefix] = bytes[prefix + "b"] = bytes[prefix + "i"] = bytes[prefix + "ib"] = factor;
  }
  return std::llround(parse_quantity(text, bytes, "a size, such as 512M or 8G"));
}

std::chrono::milliseconds parse_duration(const std::string& text) {
  const std::map<std::string, double> millis = {{"ms", 1},    {"", 1e3},   {"s", 1e3},  {"m", 6e4},
                                                {"min", 6e4}, {"h", 36e5}, {"d", 864e5}};
  const double value = parse_quantity(text, millis, "a duration, such as 500ms, 30s, 90m, 2h or 7d");
  // Zero may mean "never", so nothing is rounded down to it.
  return std::chrono::milliseconds(std::llround(value > 0 ? std::max(value, 1.0) : 0));
}

}  // namespace ramet
