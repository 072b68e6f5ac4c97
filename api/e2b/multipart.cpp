#include "ramet/api/e2b/multipart.h"

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cstring>

#include "ramet/schema/message.h"
#include "ramet/schema/size.h"

namespace ramet::e2b {
namespace {

constexpr size_t kPieceBytes = 128 * kKiB;
constexpr size_t kMaxHeadBytes = 16 * kKiB;
constexpr size_t kMaxBoundaryBytes = 200;
constexpr std::string_view kHeadEnd = "\r\n\r\n";

[[noreturn]] void refuse(const char* cause) {
  fail(ErrorCode::INVALID_ARGUMENT, "the multipart body is malformed: ", cause);
}

std::string take_quoted(std::string_view& text) {
  std::string value;
  for (text.remove_prefix(1); !text.empty() && text.front() != '"'; text.remove_prefix(1)) {
    // Browsers leave a backslash as it is, and others escape these two with one.
    text.remove_prefix(text.starts_with(R"(\")") || text.starts_with(R"(\\)") ? 1 : 0);
    value += text.front();
  }
  take_field(text, ';');
  return value;
}

// From a header's value, such as: form-data; name="file"; filename="a;b.txt"
std::string parameter_in(std::string_view header, std::string_view wanted) {
  for (take_field(header, ';'); !header.empty();) {
    const std::string name = boost::trim_copy(std::string(take_field(header, '=')));
    std::string value = header.starts_with('"') ? take_quoted(header)
                                                : boost::trim_copy(std::string(take_field(header, ';')));
    if (boost::iequals(name, wanted)) {
      return value;
    }
  }
  return "";
}

MultipartReader::Part part_in(std::string_view head) {
  if (head.find('\0') != std::string_view::npos) {
    refuse("a part's head has a NUL byte");
  }
  while (!head.empty()) {
    if (const std::string_view line = take_field(head, '\n');
        boost::istarts_with(line, "Content-Disposition:")) {
      return {parameter_in(line, "name"), parameter_in(line, "filename")};
    }
  }
  refuse("a part has no Content-Disposition");
}

}  // namespace

MultipartReader::MultipartReader(kj::AsyncInputStream& body, const std::string& content_type) : body_(body) {
  const std::string boundary = parameter_in(content_type, "boundary");
  if (boundary.empty() || boundary.size() > kMaxBoundaryBytes) {
    refuse("its Content-Type has no valid boundary");
  }
  delimiter_ = "\r\n--" + boundary;
}

Async<void> MultipartReader::fill() {
  const size_t size = buffer_.size();
  buffer_.resize(size + kPieceBytes);
  const size_t count = co_await body_.tryRead(&buffer_[size], 1, kPieceBytes);
  buffer_.resize(size + count);
  if (count == 0) {
    refuse("it ends before its last boundary");
  }
}

Async<size_t> MultipartReader::await_content() {
  for (;;) {
    if (const void* end = ::memmem(buffer_.data(), buffer_.size(), delimiter_.data(), delimiter_.size())) {
      co_return static_cast<const char*>(end) - buffer_.data();
    }
    // The rest may be the beginning of a delimiter.
    if (buffer_.size() > delimiter_.size()) {
      co_return buffer_.size() - delimiter_.size();
    }
    co_await fill();
  }
}

Async<size_t> MultipartReader::read(char* target, size_t min_bytes, size_t max_bytes) {
  size_t count = 0;
  for (size_t taken = 1; taken > 0 && count < min_bytes; count += taken) {
    const size_t available = co_await await_content();
    taken = buffer_.copy(target + count, std::min(available, max_bytes - count));
    buffer_.erase(0, taken);
  }
  co_return count;
}

kj::Promise<size_t> MultipartReader::tryRead(void* buffer, size_t min_bytes, size_t max_bytes) {
  return read(static_cast<char*>(buffer), min_bytes, max_bytes);
}

Async<std::optional<MultipartReader::Part>> MultipartReader::next_part() {
  for (size_t unread = 1; unread > 0;) {
    unread = co_await await_content();
    buffer_.erase(0, unread);
  }
  for (;;) {
    const std::string_view rest = std::string_view(buffer_).substr(delimiter_.size(), kMaxHeadBytes);
    if (rest.starts_with("--")) {
      co_return std::nullopt;
    }
    if (const size_t end = rest.find(kHeadEnd); end != std::string_view::npos) {
      const Part part = part_in(rest.substr(0, end));
      buffer_.erase(0, delimiter_.size() + end + kHeadEnd.size());
      co_return part;
    }
    if (rest.size() == kMaxHeadBytes) {
      refuse("a part's head is too long");
    }
    co_await fill();
  }
}

}  // namespace ramet::e2b
