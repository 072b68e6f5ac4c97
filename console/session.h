// The conversation with one open page of the console.
#pragma once

#include <kj/compat/http.h>

#include <functional>

#include "ramet/schema/console.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::console {

using ModelSource = std::function<std::shared_ptr<Model::Client>()>;

// Serves one page, until it goes or its token ends. The page sends console.capnp's requests as JSON, the
// first of which logs in. It gets binary frames of JSON, since a guest's text need not be UTF-8:
//
//   {"id": N, "results": {...}}                  {"id": N, "error": {"code": ..., "message": ...}}
//   {"id": N, "push": METHOD, "params": {...}}   {"id": 0, "ticks": N}: something has changed
kj::Promise<void> serve_session(kj::AsyncIoContext& io, const fs::path& home, ModelSource model,
                                kj::Own<kj::WebSocket> socket);

}  // namespace ramet::console
