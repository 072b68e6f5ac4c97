// What the words in a search box find. Each word must be found.
#pragma once

#include <string>
#include <vector>

namespace ramet::console {

// Without letter case and accents, so that "elan" finds "Élan".
std::string fold(std::string_view text);

class Search {
 public:
  explicit Search(std::string_view words);

  // A word finds any part of the folded `text`. Ids are random and share their prefix, so a word finds one
  // only if it is meant as an id: with the prefix and more, or shortened as the lists show it. The thing's
  // own id is also found by a part that is too long to be there by chance.
  [[nodiscard]] bool finds(std::string_view text, std::string_view own_id, std::string_view related_id) const;

 private:
  std::vector<std::string> words_;
};

}  // namespace ramet::console
