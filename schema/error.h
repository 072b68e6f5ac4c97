// Every error in Ramet is a kj::Exception whose text carries an api::ErrorCode, so it crosses promises and
// RPC connections unchanged.
#pragma once

#include <kj/exception.h>

#include <cerrno>
#include <sstream>
#include <string>
#include <string_view>

#include "ramet/schema/api.capnp.h"

namespace ramet {

using api::ErrorCode;

struct Failure {
  ErrorCode code = ErrorCode::INTERNAL;
  std::string message;
};

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

std::string_view name_of(ErrorCode code);

kj::Exception to_exception(const Failure& failure);

// "ramet:CODE: message", and back. Other text is an `internal` failure.
std::string to_text(const Failure& failure);
Failure parse_failure(std::string_view text);

// An exception that isn't ours is `unavailable` if it tells of a lost connection, else `internal`.
Failure to_failure(const kj::Exception& exception);

// The exception that is being handled. Call it in a catch block.
Failure current_failure();

// The same as a whole message for a user, to whom a library's words say little.
std::string explain_current_failure();

// Whether it has one of Ramet's codes.
bool is_ours(const kj::Exception& exception);

// Someone else's text, made safe for a message or a log: one short line, without control characters.
std::string printable(std::string_view text);

template <typename... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  kj::throwFatalException(to_exception({code, concat(parts...)}));
}

[[noreturn]] void fail_with_errno(int error, const std::string& action);

// Passes on a system call's result, or throws "cannot <action>: <errno's text>" if it is negative.
template <typename Result, typename... Parts>
Result check(Result result, const Parts&... action) {
  if (result < 0) {
    const int error = errno;
    fail_with_errno(error, concat(action...));
  }
  return result;
}

}  // namespace ramet
