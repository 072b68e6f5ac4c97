#include "ramet/cli/plain_text.h"

#include <algorithm>
#include <utility>

#include "ramet/schema/message.h"
#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

constexpr size_t kMaxLineBytes = 64 * kKiB;

// The length of the sequence that the text begins with, if that sets the colour, or else 0.
size_t colour_length(std::string_view text) {
  constexpr std::string_view kIntroducer = "\x1b[";
  if (!text.starts_with(kIntroducer)) {
    return 0;
  }
  const size_t last = text.find_first_not_of("0123456789;:", kIntroducer.size());
  return last != std::string_view::npos && text[last] == 'm' ? last + 1 : 0;
}

// The controls U+0080 to U+009F are known by their second byte in UTF-8.
void append_plainly(std::string& plain, unsigned char byte) {
  if (byte >= 0x80 && byte <= 0x9f && plain.ends_with('\xc2')) {
    plain.back() = '?';
  } else {
    plain += byte < ' ' || byte == 0x7f ? '?' : static_cast<char>(byte);
  }
}

}  // namespace

std::string plain_text(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const size_t colour = colour_length(text);
    if (text.front() == '\n' || text.front() == '\t') {
      plain += text.front();
    } else if (text.front() != '\r' && colour == 0) {
      append_plainly(plain, text.front());
    }
    text.remove_prefix(std::max<size_t>(colour, 1));
  }
  return plain;
}

std::string plain_line(std::string_view text) {
  std::string plain;
  for (const char byte : text) {
    append_plainly(plain, byte);
  }
  return plain;
}

api::ByteSink::Client line_sink(std::function<void(std::string_view)> take) {
  const auto line = std::make_shared<std::string>();
  const auto split = [line, take](std::string_view data) {
    for (const char byte : data) {
      if (byte == '\n' || line->size() == kMaxLineBytes) {
        take(std::exchange(*line, {}));
      }
      line->append(byte == '\n' ? 0 : 1, byte);
    }
  };
  return sink_to(split, [line, take = std::move(take)] {
    if (!line->empty()) {
      take(std::exchange(*line, {}));
    }
  });
}

}  // namespace ramet::cli
