// Confines the git processes that work for tenants.
#pragma once

#include "ramet/api/git/git.h"

namespace ramet {

// git parses what tenants push, so it runs in bubblewrap: without capabilities, in namespaces of its own, and
// with nothing of the node's home but the repositories that its call names. These are the options for that.
std::vector<std::string> jail_options(const Git::Call& call, const fs::path& home);

}  // namespace ramet
