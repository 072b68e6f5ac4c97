// Refuses TOML that is nested too deeply to parse.
#pragma once

#include <optional>
#include <string_view>

namespace ramet {

// toml++ limits how deep values nest, but not keys, and overflows the stack on a key with thousands of parts.
constexpr size_t kMaxKeyParts = 16;

// The number of the first line that has a longer key. It looks at no more than is needed to skip comments
// and strings, and leaves all other mistakes to the parser.
std::optional<size_t> find_too_deep_key(std::string_view toml);

}  // namespace ramet
