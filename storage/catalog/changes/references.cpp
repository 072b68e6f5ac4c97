#include "ramet/storage/catalog/changes/references.h"

namespace ramet::storage {
namespace {

Targets without_empty(std::initializer_list<capnp::Text::Reader> ids) {
  Targets targets;
  for (const auto id : ids) {
    if (id.size() > 0) {
      targets.emplace_back(view(id));
    }
  }
  return targets;
}

}  // namespace

Targets targets_of(records::Vm::Reader record) {
  return without_empty({record.getSnapshot(), record.getDisk(), record.getTopLayer(), record.getNextLayer(),
                        record.getGuest().getKernel(), record.getGuest().getInitramfs()});
}

Targets targets_of(records::Snapshot::Reader record) {
  return without_empty({record.getParent(), record.getDisk(), record.getMemory(),
                        record.getGuest().getKernel(), record.getGuest().getInitramfs()});
}

Targets targets_of(records::Layer::Reader record) {
  Targets targets = without_empty({record.getParent(), record.getFile()});
  if (record.getFile().size() == 0) {
    for (const auto copy : record.getCopies()) {
      targets.emplace_back(copy.getId());
    }
  }
  return targets;
}

Targets targets_of(records::Template::Reader record) {
  return without_empty({record.getSnapshot()});
}

Targets targets_of(records::CachedStep::Reader record) {
  return without_empty({record.getSnapshot()});
}

Targets targets_of(records::PreparedHandover::Reader record) {
  Targets targets = targets_of(record.getSnapshot());
  for (const auto arrival : record.getVms()) {
    const Targets more = targets_of(arrival.getRecord());
    targets.insert(targets.end(), more.begin(), more.end());
  }
  return targets;
}

std::vector<records::Blob::Reader> blobs_of(records::Entry::Reader record) {
  std::vector<records::Blob::Reader> blobs;
  for (const auto layer : record.getLayers()) {
    for (const auto copy : layer.getCopies()) {
      blobs.push_back(copy);
    }
  }
  for (const auto file : record.getBootFiles()) {
    blobs.push_back(file.getBlob());
  }
  for (const auto parcel : record.getParcels()) {
    blobs.push_back(parcel.getBlob());
  }
  return blobs;
}

Targets targets_of(records::Entry::Reader record) {
  Targets targets;
  for (const auto blob : blobs_of(record)) {
    targets.emplace_back(blob.getId());
  }
  return targets;
}

Targets targets_of(api::SnapshotInfo::Reader record) {
  return without_empty({record.getId()});
}

}  // namespace ramet::storage
