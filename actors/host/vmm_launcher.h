#pragma once

#include <kj/async-io.h>

#include "ramet/actors/host/run_directory.h"
#include "ramet/actors/services.h"
#include "ramet/schema/control.capnp.h"

namespace ramet {

// What a new `ramet-vmm` process boots or restores.
struct LaunchPlan {
  Message<api::VmSize> size;
  Message<records::Guest> guest;
  std::string disk;
  std::string memory{};
  std::optional<Message<saved::Machine>> machine{};
  Message<control::Network> network{};  // By default, none.

  static LaunchPlan of_snapshot(const storage::CatalogReader& catalog, records::Snapshot::Reader manifest);
  static LaunchPlan of_stopped_vm(const storage::CatalogReader& catalog, const VmId& vm);
};

// Starts the first process of a fork tree. The promise reaps it when the tree's last process has ended.
kj::Promise<void> launch_vmm(kj::AsyncIoContext& io, Services& services, const LaunchPlan& plan,
                             const RunDirectory::Endpoints& endpoints, const FileId& top_layer);

}  // namespace ramet
