// Serves `Files.watch`, with inotify.
#pragma once

#include <kj/async-io.h>

#include "ramet/schema/api.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::guest {

api::FileWatch::Client watch_directory(kj::AsyncIoContext& io, const fs::path& path, api::Files::Depth depth);

}  // namespace ramet::guest
