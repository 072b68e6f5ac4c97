#include "ramet/node/config/toml_value.h"

#include <unistd.h>

#include <charconv>
#include <stdexcept>

#include "ramet/actors/rules/traits.h"
#include "ramet/node/config/toml_depth.h"
#include "ramet/node/config/units.h"
#include "ramet/schema/size.h"

namespace ramet {
namespace {

constexpr uint64_t kMaxFileBytes = kMiB;
constexpr int64_t kMaxFileMode = 07777;

// A failure that has been given its line, which the readers of the values around it must not change.
class Mistake : public std::runtime_error {
 public:
  Mistake(const toml::source_region& where, const std::string& message)
      : std::runtime_error(concat("line ", where.begin.line, ": ", message)) {}
};

// The file may be a pipe.
std::string read_text(const fs::path& file) {
  const File source = file == "-" ? File::duplicate(STDIN_FILENO) : File::open(file);
  std::string text(kMaxFileBytes + 1, '\0');
  size_t size = 0;
  while (const ssize_t count =
             check(TEMP_FAILURE_RETRY(::read(source.get(), text.data() + size, text.size() - size)), "read ",
                   file)) {
    size += count;
    if (size > kMaxFileBytes) {
      fail(ErrorCode::INVALID_ARGUMENT, file.string(), " is larger than ", format_bytes(kMaxFileBytes));
    }
  }
  text.resize(size);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail(ErrorCode::INVALID_ARGUMENT, file.string(), " is saved as UTF-16, and must be UTF-8");
  }
  return text;
}

toml::table parse(const std::string& text) {
  if (const auto line = find_too_deep_key(text)) {
    throw Mistake({{static_cast<toml::source_index>(*line), 1}, {}, {}},
                  concat("a key may have up to ", kMaxKeyParts, " dotted parts"));
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw Mistake(error.source(), printable(error.description()));
  }
}

std::string names_of(const TomlValue::Keys& keys) {
  std::string names;
  for (const auto& key : keys) {
    names += concat(names.empty() ? "" : ", ", key.first);
  }
  return names;
}

}  // namespace

void TomlValue::read_file(const fs::path& file, const Reader& reader) {
  try {
    const toml::table root = parse(read_text(file));
    reader(TomlValue(root, "", file.parent_path()));
  } catch (const Mistake& mistake) {
    fail(ErrorCode::INVALID_ARGUMENT, file == "-" ? "the standard input" : file.string(), ", ",
         mistake.what());
  }
}

void TomlValue::read_with(const Reader& reader) const {
  try {
    reader(*this);
  } catch (const Mistake&) {
    throw;
  } catch (...) {
    reject(concat("bad value for ", printable(name_), ": ", current_failure().message));
  }
}

void TomlValue::reject(const std::string& message) const {
  throw Mistake(node_.source(), message);
}

const toml::table& TomlValue::table() const {
  if (!is_table()) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be a table");
  }
  return *node_.as_table();
}

bool TomlValue::has(std::string_view key) const {
  return table().contains(key);
}

TomlValue TomlValue::at(std::string_view key) const {
  require_key(key);
  return {*table().get(key), concat(name_, name_.empty() ? "" : ".", key), directory_};
}

void TomlValue::require_key(std::string_view key) const {
  if (!has(key)) {
    fail(ErrorCode::INVALID_ARGUMENT, "it needs the key '", key, "'");
  }
}

void TomlValue::require_one_key(std::string_view one, std::string_view other) const {
  if (has(one) == has(other)) {
    fail(ErrorCode::INVALID_ARGUMENT, "it needs either '", one, "' or '", other, "'",
         has(one) ? ", not both" : "");
  }
}

void TomlValue::read_table(const Keys& keys) const {
  for (const auto& [key, node] : table()) {
    if (const auto known = keys.find(std::string(key.str())); known != keys.end()) {
      at(key.str()).read_with(known->second);
      continue;
    }
    const std::string word = printable(key.str());
    const std::string place = name_.empty() ? "outside any section" : concat("in [", name_, "]");
    const std::string what = name_.empty() && node.is_table() ? concat("section [", word, "]")
                                                              : concat("key '", word, "' ", place);
    throw Mistake(key.source(), concat("unknown ", what, "; expected one of ", names_of(keys)));
  }
}

void TomlValue::for_each_entry(
    const std::function<void(const std::string&, const TomlValue&)>& reader) const {
  for (const auto& entry : table()) {
    const std::string key(entry.first.str());
    at(key).read_with([&](const TomlValue& value) { reader(key, value); });
  }
}

size_t TomlValue::item_count() const {
  return node_.is_array() ? node_.as_array()->size() : 1;
}

void TomlValue::for_each_item(const Reader& reader) const {
  if (!node_.is_array()) {
    read_with(reader);
    return;
  }
  for (const toml::node& item : *node_.as_array()) {
    TomlValue(item, name_, directory_).read_with(reader);
  }
}

std::string TomlValue::text() const {
  const auto* value = node_.as_string();
  if (value == nullptr) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be text in quotes");
  }
  if (value->get().find('\0') != std::string::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must not hold a NUL character");
  }
  return value->get();
}

std::vector<std::string> TomlValue::texts() const {
  std::vector<std::string> items;
  for_each_item([&](const TomlValue& item) { items.push_back(item.text()); });
  return items;
}

bool TomlValue::flag() const {
  if (!node_.is_boolean()) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be true or false");
  }
  return node_.value_or(false);
}

std::string TomlValue::quantity() const {
  return node_.is_integer() ? std::to_string(node_.value_or(int64_t{0})) : text();
}

uint64_t TomlValue::size(uint64_t least) const {
  const uint64_t bytes = parse_size(quantity());
  if (bytes < least) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be at least ", format_bytes(least));
  }
  return bytes;
}

std::chrono::milliseconds TomlValue::deadline() const {
  const auto value = parse_duration(text());
  if (value.count() == 0 || value > std::chrono::days(7)) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be from 1ms to 7d");
  }
  return value;
}

std::chrono::milliseconds TomlValue::idle_timeout() const {
  const auto value = parse_duration(quantity());
  require_valid_policy(
      *Message<api::VmPolicy>::build([&](auto root) { root.setIdleTimeoutMillis(value.count()); }));
  return value;
}

// A bare 644 is refused: it is decimal to TOML, and octal to whoever wrote it.
uint16_t TomlValue::file_mode() const {
  int64_t mode = -1;
  if (const auto* number = node_.as_integer()) {
    mode = number->flags() == toml::value_flags::format_as_octal ? number->get() : -1;
  } else if (const auto* digits = node_.as_string()) {
    const char* end = digits->get().data() + digits->get().size();
    if (std::from_chars(digits->get().data(), end, mode, 8).ptr != end) {
      mode = -1;
    }
  }
  if (mode < 0 || mode > kMaxFileMode) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be an octal mode, such as \"755\" or 0o755");
  }
  return mode;
}

fs::path TomlValue::path() const {
  return text().empty() ? fs::path() : directory_ / text();
}

fs::path TomlValue::existing_path() const {
  if (!path().empty() && !fs::exists(path())) {
    fail(ErrorCode::INVALID_ARGUMENT, "there is no file ", path());
  }
  return path();
}

}  // namespace ramet
