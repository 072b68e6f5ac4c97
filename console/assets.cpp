#include "ramet/console/assets.h"

// Texts that end with a NUL, from assets.S.
extern "C" const char ramet_console_html, ramet_console_script, ramet_console_style, ramet_console_icon;

namespace ramet::console {

std::optional<Asset> find_asset(std::string_view path) {
  if (path == "/") {
    return Asset{"text/html; charset=utf-8", &ramet_console_html};
  }
  if (path == "/main.js") {
    return Asset{"text/javascript; charset=utf-8", &ramet_console_script};
  }
  if (path == "/main.css") {
    return Asset{"text/css; charset=utf-8", &ramet_console_style};
  }
  if (path == "/icon.svg") {
    return Asset{"image/svg+xml", &ramet_console_icon};
  }
  return std::nullopt;
}

}  // namespace ramet::console
