#include "ramet/schema/error.h"

#include <capnp/schema.h>
#include <kj/encoding.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "ramet/schema/message.h"

namespace ramet {
namespace {

constexpr std::string_view kMarker = "ramet:";
constexpr std::string_view kSeparator = ": ";

}  // namespace

std::string_view name_of(ErrorCode code) {
  return enum_name(code);
}

std::string to_text(const Failure& failure) {
  return concat(kMarker, name_of(failure.code), kSeparator, failure.message);
}

kj::Exception to_exception(const Failure& failure) {
  // Some RPC libraries crash on a text that isn't UTF-8.
  std::string text = to_text(failure);
  std::ranges::replace(text, '\0', '?');
  return {kj::Exception::Type::FAILED, "", 0, kj::decodeUtf32(kj::encodeUtf32(kj::StringPtr(text)))};
}

Failure to_failure(const kj::Exception& exception) {
  Failure failure = parse_failure(exception.getDescription().cStr());
  if (exception.getType() == kj::Exception::Type::DISCONNECTED) {
    failure.code = ErrorCode::UNAVAILABLE;
    if (!is_ours(exception)) {
      failure.message =
          "the connection broke before the answer came, so the request may or may not have taken effect";
    }
  }
  return failure;
}

bool is_ours(const kj::Exception& exception) {
  return std::string_view(exception.getDescription().cStr()).find(kMarker) != std::string_view::npos;
}

Failure parse_failure(std::string_view text) {
  const size_t marker = text.find(kMarker);
  const size_t separator = text.find(kSeparator, marker);
  if (separator == std::string_view::npos) {
    return {ErrorCode::INTERNAL, std::string(text)};
  }
  Failure failure{ErrorCode::INTERNAL, std::string(text.substr(separator + kSeparator.size()))};
  const std::string_view name = text.substr(0, separator).substr(marker + kMarker.size());
  for (const auto known : capnp::Schema::from<ErrorCode>().getEnumerants()) {
    if (name == view(known.getProto().getName())) {
      failure.code = static_cast<ErrorCode>(known.getOrdinal());
    }
  }
  return failure;
}

Failure current_failure() {
  try {
    throw;
  } catch (const kj::Exception& exception) {
    return to_failure(exception);
  } catch (const std::exception& exception) {
    return {ErrorCode::INTERNAL, exception.what()};
  }
}

std::string explain_current_failure() {
  try {
    throw;
  } catch (const kj::Exception& exception) {
    if (is_ours(exception) || exception.getType() == kj::Exception::Type::DISCONNECTED) {
      return to_failure(exception).message;
    }
  } catch (const std::filesystem::filesystem_error& error) {
    return concat("cannot use ", error.path1(), ": ", error.code().message());
  } catch (const std::exception&) {
    // It is no more ours than the rest.
  }
  return concat("the request failed unexpectedly, and may or may not have taken effect (",
                printable(current_failure().message), ")");
}

std::string printable(std::string_view text) {
  constexpr size_t kMaxBytes = 500;
  std::string line(text.substr(0, kMaxBytes));
  std::replace_if(
      line.begin(), line.end(), [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; }, '?');
  return text.size() > kMaxBytes ? line + "..." : line;
}

void fail_with_errno(int error, const std::string& action) {
  const bool exhausted = error == ENOSPC || error == EDQUOT || error == ENOMEM || error == EMFILE ||
                         error == ENFILE || error == ETOOMANYREFS;
  fail(exhausted ? ErrorCode::NO_CAPACITY : ErrorCode::INTERNAL, "cannot ", action, ": ",
       std::generic_category().message(error));
}

}  // namespace ramet
