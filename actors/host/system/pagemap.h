// Opens a process's page map.
#pragma once

#include <sys/types.h>

#include "ramet/storage/layers/file.h"

namespace ramet {

// For a VMM, which can't open its own. It shows the state of each page, but not where the host keeps it.
File open_pagemap(pid_t pid);

}  // namespace ramet
