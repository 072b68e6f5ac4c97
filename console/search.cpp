#include "ramet/console/search.h"

#include <utf8proc.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <sstream>

#include "ramet/schema/error.h"

namespace ramet::console {
namespace {

constexpr size_t kMaxSearchBytes = 1024;
constexpr size_t kMinIdEnd = 4;
constexpr size_t kMinIdPart = 6;

// The character "…" folds to this too.
constexpr std::string_view kEllipsis = "...";

bool names_id(std::string_view word, std::string_view id) {
  if (const size_t gap = word.find(kEllipsis); gap != std::string_view::npos) {
    return !id.empty() && id.starts_with(word.substr(0, gap)) &&
           id.ends_with(word.substr(gap + kEllipsis.size()));
  }
  return word.size() > id.find('-') + 1 && id.starts_with(word);
}

bool is_part_of_id(std::string_view word, std::string_view id) {
  return (word.size() >= kMinIdEnd && id.ends_with(word)) ||
         (word.size() >= kMinIdPart && id.find(word) != std::string_view::npos);
}

}  // namespace

std::string fold(std::string_view text) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_CASEFOLD | UTF8PROC_COMPAT |
                                                           UTF8PROC_DECOMPOSE | UTF8PROC_STRIPMARK);
  const std::basic_string<utf8proc_uint8_t> bytes(text.begin(), text.end());
  utf8proc_uint8_t* folded = nullptr;
  const utf8proc_ssize_t size = ::utf8proc_map(bytes.data(), std::ssize(bytes), &folded, kOptions);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(folded, ::free);
  return size < 0 ? std::string(text) : std::string(folded, folded + size);
}

Search::Search(std::string_view words) {
  if (words.size() > kMaxSearchBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "a search has up to ", kMaxSearchBytes, " bytes");
  }
  std::istringstream stream(fold(words));
  words_.assign(std::istream_iterator<std::string>(stream), {});
}

bool Search::finds(std::string_view text, std::string_view own_id, std::string_view related_id) const {
  return std::ranges::all_of(words_, [&](const std::string& word) {
    return text.find(word) != std::string_view::npos || names_id(word, own_id) ||
           is_part_of_id(word, own_id) || names_id(word, related_id);
  });
}

}  // namespace ramet::console
