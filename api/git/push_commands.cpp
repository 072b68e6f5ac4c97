#include "ramet/api/git/push_commands.h"

#include <charconv>

#include "ramet/api/git/git.h"

namespace ramet {
namespace {

constexpr size_t kMaxCommandBytes = 16 * kMiB;
constexpr size_t kLengthDigits = 4;

[[noreturn]] void fail_as_malformed() {
  fail(ErrorCode::INVALID_ARGUMENT,
       "the push's commands are malformed, or signed, which this server doesn't take");
}

std::string take_object(std::string_view& line) {
  const std::string_view object = take_field(line, ' ');
  if (!is_object_id(object)) {
    fail_as_malformed();
  }
  return std::string(object.find_first_not_of('0') == std::string_view::npos ? "" : object);
}

RefCommand parse_command(std::string_view line) {
  line.remove_suffix(line.ends_with('\n') ? 1 : 0);
  RefCommand command;
  command.before = take_object(line);
  command.after = take_object(line);
  command.name = take_field(line, '\0');
  return command;
}

// Returns what was added.
Async<std::string_view> append_bytes(kj::AsyncInputStream& body, std::string& bytes, size_t count) {
  const size_t start = bytes.size();
  if (start + count > kMaxCommandBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "a push may have ", format_bytes(kMaxCommandBytes),
         " of commands; push fewer refs at once");
  }
  bytes.resize(start + count);
  const size_t added = co_await body.tryRead(&bytes[start], count, count);
  if (added < count) {
    fail_as_malformed();
  }
  co_return std::string_view(bytes).substr(start);
}

}  // namespace

Async<PushCommands> read_push_commands(kj::AsyncInputStream& body) {
  PushCommands push;
  for (;;) {
    const std::string_view digits = co_await append_bytes(body, push.bytes, kLengthDigits);
    size_t length = 0;
    if (std::from_chars(digits.begin(), digits.end(), length, 16).ptr != digits.end() ||
        (length > 0 && length <= kLengthDigits)) {
      fail_as_malformed();
    }
    if (length == 0) {
      co_return push;
    }
    const std::string_view line = co_await append_bytes(body, push.bytes, length - kLengthDigits);
    if (!line.starts_with("shallow ")) {
      push.commands.push_back(parse_command(line));
    }
  }
}

}  // namespace ramet
