// Starts `ramet-vmm` processes.
#pragma once

#include <kj/async-io.h>

#include "ramet/actors/core/services.h"
#include "ramet/actors/host/layer_verifier.h"
#include "ramet/actors/host/run_directory.h"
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

// Starts the first processes of fork trees. Once it has been used, it keeps one prepared ahead.
class VmmLauncher {
 public:
  VmmLauncher(kj::AsyncIoContext& io, Services& services);
  ~VmmLauncher() noexcept(false);

  // The top layer is an empty file. The promise reaps the process when the tree's last has ended.
  kj::Promise<void> launch(const LaunchPlan& plan, RunDirectory::Endpoints endpoints,
                           const FileId& top_layer);

  // Unless it has one. If that fails, the next launch says why.
  void prepare_spare();

  // Says that the last launch has its VM running.
  void note_success();

  // Resolves when a VMM that only tries the CPU of a `saved::Machine` has ended.
  kj::Promise<void> try_cpu(Bytes machine, const File& last_words);

 private:
  struct Process {
    pid_t pid;
    File socket;
  };

  [[nodiscard]] pid_t start(const VmmTask& task, const File& errors) const;
  [[nodiscard]] Process prepare(const File& errors) const;
  void dismiss_spare();

  kj::AsyncIoContext& io_;
  Services& services_;
  LayerVerifier verifier_;
  std::optional<Process> spare_;
  std::optional<std::chrono::steady_clock::time_point> launched_at_;
  kj::Promise<void> refill_ = kj::READY_NOW;
};

}  // namespace ramet
