#include "ramet/cli/option_values.h"

#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <csignal>

#include "ramet/schema/network/egress.h"

namespace ramet::cli {
namespace {

template <typename Parse>
auto parse_list(const std::string& text, Parse parse) {
  std::vector<decltype(parse(text))> values;
  std::istringstream items(parse_word(text));
  for (std::string item; std::getline(items, item, ',');) {
    values.push_back(parse(boost::trim_copy(item)));
  }
  return values;
}

}  // namespace

std::string parse_word(const std::string& text) {
  if (text.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must not be empty");
  }
  return text;
}

std::pair<std::string, std::string> split_assignment(const char* usage, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, usage, ", not '", printable(assignment), "'");
  }
  return {assignment.substr(0, equals), assignment.substr(equals + 1)};
}

uint32_t parse_between(const std::string& text, uint32_t least, uint32_t most, const char* what) {
  uint32_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size() || number < least ||
      number > most) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' is not ", what, " from ", least, " to ", most);
  }
  return number;
}

uint16_t parse_port(const std::string& text) {
  return parse_between(text, 1, UINT16_MAX, "a port");
}

uint8_t parse_signal(const std::string& text) {
  const char* name = text.c_str() + (::strncasecmp(text.c_str(), "SIG", 3) == 0 ? 3 : 0);
  for (int number = 1; number < NSIG; ++number) {
    if (const char* known = ::sigabbrev_np(number); known != nullptr && ::strcasecmp(name, known) == 0) {
      return number;
    }
  }
  return parse_between(text, 1, NSIG - 1, "a signal's name, or a number");
}

std::vector<api::VmState> parse_states(const std::string& text) {
  return parse_list(text, parse_choice<api::VmState>);
}

std::vector<uint16_t> parse_ports(const std::string& text) {
  return ::strcasecmp(text.c_str(), "none") == 0 ? std::vector<uint16_t>() : parse_list(text, parse_port);
}

Message<api::Egress> parse_egress_option(const std::string& text) {
  return parse_egress(parse_list(text, parse_word));
}

}  // namespace ramet::cli
