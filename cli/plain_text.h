// What guests and other users write must not command the operator's terminal.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ramet/schema/api.capnp.h"

namespace ramet::cli {

// Keeps line breaks and tabs, drops colours and carriage returns, and shows other control characters as '?'.
std::string plain_text(std::string_view text);

// Shows every control character as '?'.
std::string plain_line(std::string_view text);

// Hands on each line as it is completed, without its line break, and any rest at the stream's end. A very
// long line comes in parts.
api::ByteSink::Client line_sink(std::function<void(std::string_view)> take);

}  // namespace ramet::cli
