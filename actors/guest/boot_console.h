// What the node reads from the serial console of a guest that boots.
#pragma once

#include <kj/timer.h>
#include <spdlog/logger.h>

#include "ramet/actors/host/run_directory.h"
#include "ramet/schema/api.capnp.h"

namespace ramet {

// Stands between a failure and the lines of the console that follow it.
constexpr std::string_view kConsoleHeading = "; its console ends with:\n";

// That heading and the last lines after this offset, without escape sequences. Empty if there are none.
std::string console_tail(const RunDirectory& run, const VmId& vm, uint64_t offset);

// Never resolves. Fails with `guestFailed` when the console shows that the boot will never end.
kj::Promise<void> fail_if_boot_is_lost(kj::Timer& timer, const RunDirectory& run, const VmId& vm,
                                       uint64_t offset);

// Logs an error of several lines, one entry for each.
void log_lines(spdlog::logger& log, const std::string& text);

}  // namespace ramet
