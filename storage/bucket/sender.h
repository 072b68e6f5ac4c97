// Works off a node's backlog: first the blobs that an entry needs, and then the entry. One thread at a time
// may use it, but for keep_checkpoint().
#pragma once

#include "ramet/storage/bucket/backlog.h"
#include "ramet/storage/bucket/entries.h"
#include "ramet/storage/bucket/own_log.h"
#include "ramet/storage/bucket/transfers.h"

namespace ramet::storage {

class Sender {
 public:
  Sender(Catalog& catalog, Bucket& bucket, Backlog& backlog)
      : catalog_(catalog),
        bucket_(bucket),
        backlog_(backlog),
        log_(catalog, bucket),
        uploader_(catalog, bucket) {}

  // Sends the changes that need no upload, and uploads for some seconds. Returns whether more is to be done
  // at once. It throws only what concerns the whole bucket or the catalog.
  bool send_some();

  // Removes all that the node no longer needs. See sweep_bucket() for the second, which also writes the log
  // anew.
  void collect();
  void sweep();

  // Takes over the pin on a VM's durable snapshot, so that it is sent even if the VM's latest cut is another
  // by then.
  void keep_checkpoint(const std::string& vm, const SnapshotId& snapshot);

  // Drops what it keeps for later.
  void forget();

 private:
  // An entry that has its subject's changes up to that one.
  struct Version {
    Entry entry;
    uint64_t change = 0;
  };

  struct Checkpoint {
    SnapshotId snapshot;
    uint64_t change;  // That of its coming.
  };

  // The first notes the subjects that need an upload, and the second takes some of those from the front.
  void send_ready(std::span<const std::string> subjects);
  void upload_some(std::span<const std::string>& subjects);

  // The catalog has all changes up to `change`.
  std::optional<Version> draft(const CatalogReader& catalog, const std::string& subject, uint64_t change);
  void publish(const std::vector<Version>& versions);

  Catalog& catalog_;
  Bucket& bucket_;
  Backlog& backlog_;
  OwnLog log_;
  Uploader uploader_;
  std::map<std::string, uint64_t> heavy_;  // The subjects that needed an upload as of that change.

  std::mutex mutex_;
  std::map<std::string, Checkpoint> checkpoints_;  // By VM.
};

}  // namespace ramet::storage
