// Descriptors in Cap'n Proto's terms: as capabilities to pass, and as streams.
#pragma once

#include <kj/async-io.h>

#include "ramet/schema/control.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

control::File::Client offer_file(File file);

// Copies the descriptor that came with a capability.
File take_file(control::File::Client capability);

kj::Own<kj::AsyncCapabilityStream> wrap_socket(kj::LowLevelAsyncIoProvider& io, File socket);

std::pair<File, File> make_socket_pair();

// A witness is a socket from which the kernel tells who made it, in the numbers of the asker's namespace.
control::File::Client offer_witness();
pid_t maker_of(control::File::Client witness);

// These two work for paths of any length, where a socket address holds only 107 bytes.
File listen_on(const fs::path& path);

// Gives no descriptor if nobody listens there.
File connect_to(const fs::path& path);

}  // namespace ramet
