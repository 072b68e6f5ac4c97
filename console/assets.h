// The files of the console's page, which are built into the program.
#pragma once

#include <optional>
#include <string_view>

namespace ramet::console {

struct Asset {
  const char* type;
  std::string_view content;
};

std::optional<Asset> find_asset(std::string_view path);

}  // namespace ramet::console
