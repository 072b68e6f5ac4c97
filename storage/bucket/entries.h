// What a node's log should say of each subject, as a function of its catalog.
#pragma once

#include "ramet/storage/catalog/changes/bucket.h"

namespace ramet::storage {

struct Draft {
  enum class Source {
    kCatalog,  // It is up to date. Its layers have whatever copies they have, and its parcels are the log's.
    kCheckpoint,  // The VM has a later cut, which is still being written.
    kLog,         // The same, or its disk is yet to be salvaged. Only the VM's traits are new.
  };

  Entry entry;
  Source source = Source::kCatalog;
};

// Nothing for a VM that has no stored state yet. `checkpoint` is a durable snapshot of a running VM, if any.
std::optional<Draft> draft_entry(const CatalogReader& catalog, const std::string& subject,
                                 const std::optional<SnapshotId>& checkpoint);

// Reads the layers and boot files of a VM's or a snapshot's entry from the catalog.
Entry with_contents(const CatalogReader& catalog, const Entry& entry);

// A disk, and a memory. Either may be empty.
std::vector<std::string> chains_of(records::Entry::Reader entry);

// Whether the node holds a blob for all that the entry needs.
bool is_all_held(const CatalogReader& catalog, records::Entry::Reader entry);

bool is_thing(std::string_view subject);  // A VM, a snapshot or a repository.

// Those of the catalog, and those of the log.
std::set<std::string> all_subjects(const CatalogReader& catalog);

}  // namespace ramet::storage
