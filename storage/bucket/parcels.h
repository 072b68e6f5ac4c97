// A repository's files in the bucket. git never changes a file of objects, so each is sent once, in a parcel
// with the others of its push. The refs are in the entry.
#pragma once

#include "ramet/storage/bucket/transfers.h"

namespace ramet::storage {

using Parcel = Message<records::Entry::Parcel>;

// Those of the `earlier` parcels that are still of use, and then, if any file is in none of them, a new one
// that has no blob yet. The refs must have been read before, so that all their objects are among the files.
std::vector<Parcel> plan_parcels(const Catalog& catalog, const RepositoryId& id,
                                 capnp::List<records::Entry::Parcel>::Reader earlier);

Upload upload_of(const Catalog& catalog, const RepositoryId& id, const Parcel& parcel);

// Makes the repository's directory anew, and returns what it takes on disk.
uint64_t restore_repository(Catalog& catalog, Bucket& bucket, records::Entry::Reader entry);

}  // namespace ramet::storage
