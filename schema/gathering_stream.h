#pragma once

#include <kj/async-io.h>

namespace ramet {

// Keeps small writes until the event loop has nothing else to do, and then makes them as one. Cap'n Proto
// writes each message by itself, and between host and guest each write costs an interrupt or an exit.
//
// A write that fails shows in the next one. What is still kept when the stream is destroyed is lost.
kj::Own<kj::AsyncIoStream> gather_writes(kj::Own<kj::AsyncIoStream> stream);

}  // namespace ramet
