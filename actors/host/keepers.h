// Cuts running VMs, and has the keeper of each cut start new VMs and write its snapshot.
#pragma once

#include "ramet/actors/host/vmms.h"

namespace ramet {

class Keepers {
 public:
  struct Cut {
    VmId vm;
    SnapshotId snapshot;
    FileId next_layer;
    control::Vmm::AfterCut then;
    Message<api::VmSize> size;
    bool tracks_changes = false;  // Until the next cut, whose writing is then shorter.
    std::string base{};           // An earlier cut, if this one is only to be stored on top of it.
  };

  // The memory that a snapshot's is compared with.
  struct Base {
    std::string layer;
    std::string snapshot;  // Whose memory that is, if that is known.
  };

  Keepers(kj::AsyncIoContext& io, Services& services, Vmms& vmms)
      : io_(io), services_(services), files_(services.catalog.files()), vmms_(vmms) {}

  kj::Promise<Message<msg::Frozen>> cut(const Cut& cut);
  kj::Promise<void> stop_tracking(const VmId& vm);

  kj::Promise<void> start_vm(const SnapshotId& snapshot, RunDirectory::Endpoints endpoints,
                             const FileId& top_layer, control::Network::Reader network);

  // If the base is damaged, the snapshot is written whole.
  kj::Promise<Message<msg::Stored>> store(const SnapshotId& snapshot, const Base& base);

  // Ends a snapshot's keeper, if it has one.
  void release(const SnapshotId& snapshot);

 private:
  struct Link {
    kj::Own<Connection> connection;
    control::Keeper::Client keeper;
    kj::ForkedPromise<pid_t> pid;
  };

  void add(const SnapshotId& snapshot, File socket, const Message<api::VmSize>& size);
  Link& link(const SnapshotId& snapshot);
  kj::Promise<Message<msg::Stored>> store_on(const SnapshotId& snapshot, const Base& base);
  kj::Promise<Message<msg::Stored>> write(const SnapshotId& snapshot, Base base, File pagemap,
                                          const FileId& output);

  // The process may write to a disk's next top layer until that is sealed.
  void offer_top_layer(control::Layer::Builder layer, const FileId& id) const;

  kj::AsyncIoContext& io_;
  Services& services_;
  const storage::FileStore& files_;
  Vmms& vmms_;
  std::map<SnapshotId, Link> links_;
};

}  // namespace ramet
