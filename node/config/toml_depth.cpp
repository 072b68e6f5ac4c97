#include "ramet/node/config/toml_depth.h"

#include <algorithm>

namespace ramet {
namespace {

// Where the string that begins here ends.
size_t skip_string(std::string_view toml, size_t start) {
  const char quote = toml[start];
  const std::string_view three = quote == '"' ? R"(""")" : "'''";
  const bool is_multiline = toml.substr(start).starts_with(three);
  for (size_t at = start + (is_multiline ? three.size() : 1); at < toml.size(); ++at) {
    if (toml[at] == '\\' && quote == '"') {
      ++at;
    } else if (is_multiline && toml.substr(at).starts_with(three)) {
      // Its text may end in quotes too.
      return toml.find_first_not_of(quote, at);
    } else if (!is_multiline && (toml[at] == quote || toml[at] == '\n')) {
      return at + 1;
    }
  }
  return toml.size();
}

}  // namespace

std::optional<size_t> find_too_deep_key(std::string_view toml) {
  size_t dots = 0;
  for (size_t at = 0; at < toml.size();) {
    const char letter = toml[at];
    if (letter == '.' && ++dots == kMaxKeyParts) {
      return 1 + std::ranges::count(toml.substr(0, at), '\n');
    }
    if (letter == '\n' || letter == ',' || letter == '=') {
      dots = 0;
    }
    if (letter == '#') {
      at = toml.find('\n', at);
    } else {
      at = letter == '"' || letter == '\'' ? skip_string(toml, at) : at + 1;
    }
  }
  return std::nullopt;
}

}  // namespace ramet
