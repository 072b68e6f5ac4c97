#include "ramet/schema/id.h"

#include <kj/encoding.h>
#include <sys/random.h>

#include <chrono>
#include <vector>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

constexpr std::string_view kAlphabet = "0123456789abcdefghjkmnpqrstvwxyz";
constexpr size_t kMaxIdBytes = 48;

void append_45_bits(std::string& text, uint64_t value) {
  for (int shift = 40; shift >= 0; shift -= 5) {
    text += kAlphabet[(value >> shift) % kAlphabet.size()];
  }
}

}  // namespace

void fill_random(MutableBytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = getrandom(bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EINTR) {
      continue;
    }
    bytes = bytes.subspan(check(count, "get random bytes"));
  }
}

std::string random_hex(size_t byte_count) {
  std::vector<uint8_t> bytes(byte_count);
  fill_random(bytes);
  return kj::encodeHex(data_of(bytes)).cStr();
}

std::string generate_id(std::string_view prefix) {
  uint64_t random = 0;
  fill_random(writable_object_bytes(random));
  std::string text = std::string(prefix) + "-";
  append_45_bits(text, unix_nanos_now() / 1'000'000);
  append_45_bits(text, random);
  return text;
}

bool is_id(std::string_view prefix, std::string_view text) {
  const size_t start = prefix.size() + 1;
  return text.size() > start && text.size() <= kMaxIdBytes && text.starts_with(prefix) &&
         text[prefix.size()] == '-' && text.find_first_not_of(kAlphabet, start) == std::string_view::npos;
}

bool is_whole_id(std::string_view prefix, std::string_view text) {
  constexpr size_t kGeneratedLetters = 18;
  return is_id(prefix, text) && text.size() == prefix.size() + 1 + kGeneratedLetters;
}

void require_id(std::string_view prefix, std::string_view noun, std::string_view text) {
  if (!is_id(prefix, text)) {
    fail(ErrorCode::NOT_FOUND, "there is no ", noun, " '", printable(text), "'");
  }
}

int64_t unix_nanos_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

timespec to_timespec(int64_t unix_nanos) {
  constexpr int64_t kNanosPerSecond = 1'000'000'000;
  return {unix_nanos / kNanosPerSecond, unix_nanos % kNanosPerSecond};
}

}  // namespace ramet
