// Joins a stream on the I/O thread to work that blocks, such as reading or writing the store.
#pragma once

#include "ramet/actors/node/runtime.h"

namespace ramet {

struct Transfer {
  kj::Own<kj::AsyncIoStream> stream;
  kj::Promise<void> outcome;
};

// `work` runs in the background, with the stream's other end.
Transfer begin_transfer(Runtime& runtime, const std::string& tenant,
                        std::function<void(const File& socket)> work);

// For that work. Both fail if the stream stands still for deadlines.store. The first returns 0 at its end.
size_t receive_some(const File& socket, MutableBytes buffer);
void send_all(const File& socket, Bytes bytes);

// Writes to the stream. If its reader has left, a write fails as `outcome` does. Dropping it closes the
// stream.
api::ByteSink::Client sink_into(
    kj::Own<kj::AsyncIoStream> stream, kj::Promise<void> outcome, std::function<void()> on_end = [] {});

}  // namespace ramet
