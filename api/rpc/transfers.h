// Exports and imports. A thread of its own reads or writes the archive, and a socket joins it to the client's
// stream, so each goes at the other's pace. If the client goes, the socket closes, and the thread clears up.
#pragma once

#include "ramet/actors/node/runtime.h"
#include "ramet/api/access/rights.h"

namespace ramet {

kj::Promise<void> export_vm(Runtime& runtime, const VmId& vm, api::ByteSink::Client sink);
kj::Promise<void> export_snapshot(Runtime& runtime, const SnapshotId& snapshot, api::ByteSink::Client sink);

void begin_import(Runtime& runtime, const Rights& rights, api::Tenant::BeginImportParams::Reader params,
                  api::Tenant::BeginImportResults::Builder results);

}  // namespace ramet
