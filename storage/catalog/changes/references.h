// The snapshots, layers, files and blobs that each kind of record keeps alive.
#pragma once

#include "ramet/storage/catalog/catalog_reader.h"

namespace ramet::storage {

using Targets = std::vector<std::string>;

Targets targets_of(records::Vm::Reader record);
Targets targets_of(records::Snapshot::Reader record);
Targets targets_of(records::Layer::Reader record);
Targets targets_of(records::Template::Reader record);
Targets targets_of(records::CachedStep::Reader record);
Targets targets_of(records::PreparedHandover::Reader record);
Targets targets_of(api::SnapshotInfo::Reader record);
Targets targets_of(records::Entry::Reader record);

// An entry keeps nothing but these.
std::vector<records::Blob::Reader> blobs_of(records::Entry::Reader record);

template <typename Record>
Targets targets_of(const std::optional<Message<Record>>& record) {
  return record ? targets_of(**record) : Targets();
}

}  // namespace ramet::storage
