// A stream that sends what is ready as one write.
#pragma once

#include <kj/async-io.h>

namespace ramet {

// For Cap'n Proto RPC between host and guest, where each write costs an interrupt or an exit. Keeps small
// messages until the event loop has nothing else to do, and then writes them as one. A `Finish`, which
// follows each answer, waits for the next other message, and so does the cancellation that it may stand for.
//
// A write that fails shows in the next one. What is still kept when the stream is destroyed is lost.
kj::Own<kj::AsyncIoStream> gather_writes(kj::Own<kj::AsyncIoStream> stream);

}  // namespace ramet
