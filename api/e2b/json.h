// The JSON of E2B's API: reading what a client has sent, and the forms of bytes and times.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "ramet/schema/error.h"

namespace ramet::e2b {

using Json = nlohmann::json;
using TextMap = std::map<std::string, std::string>;

// Empty text is an empty object. Throws `invalidArgument`.
Json parse_json(std::string_view text);

// Bytes that aren't UTF-8, as in a guest's file names, are replaced.
std::string to_json_text(const Json& value);

// The fields of an object, which are taken out one by one. Null counts as missing. Each method throws
// `invalidArgument` for a field of the wrong type, and names it.
class Fields {
 public:
  Fields(Json object, std::string name);

  std::string text(const char* name);
  std::optional<bool> flag(const char* name);
  std::optional<uint32_t> number(const char* name, uint32_t most = UINT32_MAX);
  std::optional<std::string> bytes(const char* name);  // From base64.
  std::vector<std::string> texts(const char* name);
  TextMap text_map(const char* name);
  std::optional<Fields> object(const char* name);
  std::vector<Fields> objects(const char* name);

  // For a field that changes nothing here, whatever its value.
  void skip(const char* name) { object_.erase(name); }

  // Refuses, by name, any that is left and asks for something.
  void finish() const;

 private:
  Json take(const char* name, bool (Json::*is_right)() const noexcept, const char* wanted);
  [[nodiscard]] std::string path_of(std::string_view field) const;
  [[nodiscard]] std::string checked_text(const Json& value, const char* name) const;

  Json object_;
  std::string name_;
};

[[noreturn]] void refuse_unoffered(std::string_view what);

std::string to_base64(std::string_view bytes);

// RFC 3339, to the millisecond.
std::string format_time(int64_t unix_nanos);
int64_t parse_time(const std::string& text);

}  // namespace ramet::e2b
