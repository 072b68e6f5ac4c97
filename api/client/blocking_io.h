// Blocking I/O, for descriptors that an event loop can't watch, or whose flags other processes share.
#pragma once

#include <kj/async-io.h>

#include "ramet/schema/api.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

// A shell adds this to the signal that ended a program.
constexpr int kSignalBase = 128;

// Returns false, with errno set, if it can't.
bool write_all(int descriptor, Bytes bytes);

// Ends the process, as SIGPIPE would, if the reader is gone.
void write_output(int descriptor, std::string_view text);

// Copies on a thread of its own until either side ends, and then shuts `target` down if it is a socket.
void relay_in_background(File source, File target);

kj::Own<kj::AsyncInputStream> standard_input(kj::AsyncIoContext& io);

// While a write blocks, the node hears nothing, and so the guest slows down to the reader's pace.
api::ByteSink::Client sink_for(int descriptor);

}  // namespace ramet
