// The audit log. Each method's $audit says whether its calls are in it.
#pragma once

#include <spdlog/logger.h>

#include "ramet/schema/api.capnp.h"

namespace ramet {

// The same gateway, which writes a line of JSON for each call that changes something or reaches into a VM or
// a repository. The line names the token, and has no secret, no content, and of a command only the program.
api::Gateway::Client audited(api::Gateway::Client gateway, std::shared_ptr<spdlog::logger> log);

}  // namespace ramet
