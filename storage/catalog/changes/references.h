// The snapshots, layers and files that each kind of record keeps alive.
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

template <typename Record>
Targets targets_of(const std::optional<Message<Record>>& record) {
  return record ? targets_of(**record) : Targets();
}

}  // namespace ramet::storage
