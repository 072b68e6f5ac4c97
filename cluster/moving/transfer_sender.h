// Sends stored things to one other node, but for what that has already. The target keeps them for as long as
// this exists. What is sent must be pinned, or in a hand-over.
#pragma once

#include "ramet/cluster/peers/members.h"
#include "ramet/cluster/peers/two_phase_commit.h"

namespace ramet {

class TransferSender {
 public:
  TransferSender(Runtime& runtime, Members& members, std::string target)
      : runtime_(runtime),
        catalog_(runtime.services().catalog),
        members_(members),
        target_(std::move(target)) {}

  // The boot files and the layers of a snapshot, and then with the second its manifest.
  Async<void> send_contents(storage::Manifest manifest);
  Async<void> send_snapshot(SnapshotId id);

  Async<void> send_vm(storage::VmRecord record);
  Async<void> send_repository(RepositoryId id);
  Async<void> borrow(storage::SnapshotInfo info);

  // The target's part in a hand-over. `prepare` sends what is left, and yields the prepared hand-over.
  Party as_party(std::function<kj::Promise<storage::PreparedHandover>()> send_rest);
  [[nodiscard]] const std::vector<Message<api::VmInfo>>& arrived() const { return arrived_; }

  uint64_t sent_bytes = 0;
  uint64_t total_bytes = 0;
  std::function<void()> on_progress = [] {};

 private:
  Async<void> connect();
  Async<void> send_layers(Message<records::Guest> guest, std::vector<std::string> tops);
  Async<void> survey(std::vector<std::string> ids);

  // Yields its size.
  Async<uint64_t> send_file(std::shared_ptr<File> file);
  Async<void> prepare(std::function<kj::Promise<storage::PreparedHandover>()> send_rest);
  Async<void> tell(std::optional<Verdict> verdict);

  Runtime& runtime_;
  storage::Catalog& catalog_;
  Members& members_;
  std::string target_;
  std::shared_ptr<Members::TransferConnection> transfer_;
  std::set<std::string> present_;
  std::vector<Message<api::VmInfo>> arrived_;
};

// Fails with a message that names the target.
kj::Promise<void> blaming(const std::string& target, kj::Promise<void> work);

}  // namespace ramet
