#include "ramet/api/e2b/json.h"

#include <kj/encoding.h>

#include <chrono>
#include <iomanip>
#include <regex>

#include "ramet/schema/message.h"

namespace ramet::e2b {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxDepth = 16;
constexpr const char* kTimeForm = "%Y-%m-%dT%H:%M:%S";

// The library's own way to check this, a callback, takes quadratic time for a list of objects.
void require_shallow(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (size_t index = 0; index < text.size(); ++index) {
    const char letter = text[index];
    if (letter == '\\') {
      ++index;
    } else if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted && (letter == ']' || letter == '}')) {
      --depth;
    } else if (!is_quoted && (letter == '[' || letter == '{') && ++depth > kMaxDepth) {
      fail(ErrorCode::INVALID_ARGUMENT, "the JSON is nested more than ", kMaxDepth, " deep");
    }
  }
}

}  // namespace

Json parse_json(std::string_view text) {
  require_shallow(text);
  try {
    return text.empty() ? Json::object() : Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorCode::INVALID_ARGUMENT, "this is not valid JSON: ", printable(error.what()));
  }
}

std::string to_json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Fields::Fields(Json object, std::string name) : object_(std::move(object)), name_(std::move(name)) {
  if (object_.is_null()) {
    object_ = Json::object();
  }
  if (!object_.is_object()) {
    fail(ErrorCode::INVALID_ARGUMENT, name_.empty() ? "the request" : name_, " must be a JSON object");
  }
}

std::string Fields::path_of(std::string_view field) const {
  return concat(name_, name_.empty() ? "" : ".", printable(field));
}

Json Fields::take(const char* name, bool (Json::*is_right)() const noexcept, const char* wanted) {
  Json value = std::move(object_[name]);
  object_.erase(name);
  if (!value.is_null() && !(value.*is_right)()) {
    fail(ErrorCode::INVALID_ARGUMENT, path_of(name), " must be ", wanted);
  }
  return value;
}

std::string Fields::checked_text(const Json& value, const char* name) const {
  if (!value.is_string() || value.get_ref<const std::string&>().find('\0') != std::string::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, path_of(name), " may hold only text, without NUL bytes");
  }
  return value;
}

std::string Fields::text(const char* name) {
  const Json value = take(name, &Json::is_string, "text");
  return value.is_null() ? "" : checked_text(value, name);
}

std::optional<bool> Fields::flag(const char* name) {
  const Json value = take(name, &Json::is_boolean, "true or false");
  return value.is_null() ? std::nullopt : std::optional(value.get<bool>());
}

std::optional<uint32_t> Fields::number(const char* name, uint32_t most) {
  const Json value = take(name, &Json::is_number, "a number");
  if (value.is_null()) {
    return std::nullopt;
  }
  const auto number = value.get<double>();
  if (number < 0 || number > most || number != std::floor(number)) {
    fail(ErrorCode::INVALID_ARGUMENT, path_of(name), " must be a whole number from 0 to ", most);
  }
  return static_cast<uint32_t>(number);
}

std::optional<std::string> Fields::bytes(const char* name) {
  const Json value = take(name, &Json::is_string, "base64");
  if (value.is_null()) {
    return std::nullopt;
  }
  // The JSON form of Protocol Buffers allows either alphabet.
  std::string encoded = value;
  std::ranges::replace(encoded, '-', '+');
  std::ranges::replace(encoded, '_', '/');
  const auto decoded = kj::decodeBase64(kj::arrayPtr(encoded.c_str(), encoded.size()));
  if (decoded.hadErrors) {
    fail(ErrorCode::INVALID_ARGUMENT, path_of(name), " must be base64");
  }
  return std::string(decoded.begin(), decoded.end());
}

std::vector<std::string> Fields::texts(const char* name) {
  std::vector<std::string> items;
  for (const Json& item : take(name, &Json::is_array, "a list")) {
    items.push_back(checked_text(item, name));
  }
  return items;
}

TextMap Fields::text_map(const char* name) {
  TextMap entries;
  const Json object = take(name, &Json::is_object, "an object");
  for (const auto& [key, value] : object.items()) {
    entries.emplace(checked_text(key, name), checked_text(value, name));
  }
  return entries;
}

std::optional<Fields> Fields::object(const char* name) {
  Json value = take(name, &Json::is_object, "an object");
  return value.is_null() ? std::nullopt : std::optional(Fields(std::move(value), path_of(name)));
}

std::vector<Fields> Fields::objects(const char* name) {
  std::vector<Fields> items;
  for (Json& item : take(name, &Json::is_array, "a list")) {
    items.emplace_back(std::move(item), path_of(name));
  }
  return items;
}

void Fields::finish() const {
  for (const auto& [field, value] : object_.items()) {
    if (!value.empty() && value != false &&
        !(value.is_string() && value.get_ref<const std::string&>().empty())) {
      refuse_unoffered(path_of(field));
    }
  }
}

void refuse_unoffered(std::string_view what) {
  fail(ErrorCode::INVALID_ARGUMENT, "Ramet doesn't offer ", what);
}

std::string to_base64(std::string_view bytes) {
  return kj::encodeBase64(data_of(bytes_of(bytes))).cStr();
}

std::string format_time(int64_t unix_nanos) {
  const std::chrono::nanoseconds time(unix_nanos);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t whole = seconds.count();
  std::tm parts{};
  ::gmtime_r(&whole, &parts);
  return concat(std::put_time(&parts, kTimeForm), ".", std::setfill('0'), std::setw(3),
                (time - seconds) / 1ms, "Z");
}

int64_t parse_time(const std::string& text) {
  constexpr size_t kMaxBytes = 40;
  // Nanoseconds since 1970 end in the year 2262.
  static const std::regex form(R"(((?:19|20|21)[-:T\d]{17})(?:\.(\d{1,9}))?(?:Z|([-+ ])(\d\d):(\d\d))?)");
  std::smatch found;
  std::tm parts{};
  if (text.size() > kMaxBytes || !std::regex_match(text, found, form) ||
      ::strptime(found.str(1).c_str(), kTimeForm, &parts) == nullptr) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' is not a time such as 2027-01-31T12:00:00Z");
  }
  std::chrono::nanoseconds time = std::chrono::seconds(::timegm(&parts));
  time += 1ms * std::stoi((found.str(2) + "000").substr(0, 3));
  if (found[3].matched) {
    time += (1h * std::stoi(found[4]) + 1min * std::stoi(found[5])) * (found[3] == "-" ? 1 : -1);
  }
  return time.count();
}

}  // namespace ramet::e2b
