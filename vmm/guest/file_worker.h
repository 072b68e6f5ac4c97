// The process that serves one user's calls on the guest's files.
#pragma once

#include <string_view>

#include "ramet/schema/error.h"

namespace ramet::guest {

constexpr const char* kFileWorkerFlag = "--files";

// A file that is being written has such a name for a moment.
constexpr std::string_view kPartialPrefix = ".ramet-partial-";

// Serves agent::FileWorker on the standard input and output, until they close. It is a process of its own, so
// the kernel checks one user's rights, and a filesystem that hangs holds up nobody else. It got those rights
// after `accounts` was stamped, and takes no call once that stamp is out of date.
void serve_files(const std::string& accounts);

// Changes whenever the guest's users or groups do.
std::string stamp_of_accounts();

// Throws "cannot ACTION 'PATH': CAUSE", with the API's code for this errno.
[[noreturn]] void fail_on_path(int error, std::string_view action, std::string_view path);

template <typename Result>
Result check_path(Result result, std::string_view action, std::string_view path) {
  if (result < 0) {
    fail_on_path(errno, action, path);
  }
  return result;
}

}  // namespace ramet::guest
