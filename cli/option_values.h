// The command line's values, other than quantities. Each throws `invalidArgument`, with what it would take.
#pragma once

#include <strings.h>

#include "ramet/schema/error.h"
#include "ramet/schema/message.h"

namespace ramet::cli {

// In the order of their values.
template <typename Enum>
std::vector<std::string> choice_names() {
  std::vector<std::string> names;
  for (const auto known : capnp::Schema::from<Enum>().getEnumerants()) {
    names.emplace_back(known.getProto().getName());
  }
  return names;
}

// An enumerant by its name in the schema, in any letter case.
template <typename Enum>
Enum parse_choice(const std::string& text) {
  std::string listed;
  for (uint16_t value = 0; const std::string& name : choice_names<Enum>()) {
    if (::strcasecmp(text.c_str(), name.c_str()) == 0) {
      return static_cast<Enum>(value);
    }
    listed += concat(value++ == 0 ? "" : ", ", name);
  }
  fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' is not one of ", listed);
}

// A script's empty variable must not pass for "no such option".
std::string parse_word(const std::string& text);

// NAME=VALUE. `usage` begins the complaint about anything else.
std::pair<std::string, std::string> split_assignment(const char* usage, const std::string& assignment);

// `what` is a noun with its article.
uint32_t parse_between(const std::string& text, uint32_t least, uint32_t most, const char* what);
uint16_t parse_port(const std::string& text);

// "TERM", "SIGTERM" or "15".
uint8_t parse_signal(const std::string& text);

// These are separated by commas.
std::vector<api::VmState> parse_states(const std::string& text);
std::vector<uint16_t> parse_ports(const std::string& text);  // Or "none".
Message<api::Egress> parse_egress_option(const std::string& text);

}  // namespace ramet::cli
