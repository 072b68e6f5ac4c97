// Makes a node's log and its audit log.
#pragma once

#include "ramet/node/config/config.h"

namespace ramet {

using Log = std::shared_ptr<spdlog::logger>;

enum class LogPlace {
  kErrors,
  kFile,          // HOME/node.log
  kEmulatedHost,  // The standard error, which the process outside copies to its own log.
};

// Neither is registered with spdlog, which belongs to the program.
Log make_log(const Config& config, LogPlace place);
Log make_audit_log(const fs::path& home);

}  // namespace ramet
