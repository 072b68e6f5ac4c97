#pragma once

#include "ramet/storage/file.h"

// Blocking I/O, for descriptors that an event loop can't watch, or whose flags other processes share.
namespace ramet::cli {

// Returns false, with errno set, if it can't.
bool write_all(int descriptor, Bytes bytes);

// Copies on a thread of its own until either side ends, and then shuts `target` down if it is a socket.
void relay_in_background(File source, File target);

}  // namespace ramet::cli
