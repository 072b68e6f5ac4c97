// A node's claims on blobs. A blob is held for as long as an entry, a dropped layer or a pin refers to it.
// Any thread may use these.
#pragma once

#include "ramet/storage/bucket/objects/bucket.h"
#include "ramet/storage/bucket/protocol/names.h"
#include "ramet/storage/catalog/catalog.h"
#include "ramet/storage/catalog/changes/bucket.h"

namespace ramet::storage {

// Throws `unavailable` if the node has yet to reach its bucket.
Writer writer_of(const CatalogReader& catalog);

struct Claim {
  Blob blob;
  std::string copy_of{};  // A layer or a boot file.
};

enum class Certainty {
  kSafe,     // The blobs are new, or a fenced writer holds them.
  kUnknown,  // Another node may be collecting them. Those that it has reached first are not held afterwards.
};

// Pins the blobs, and holds those that are not held yet.
void take_holds(Catalog& catalog, Bucket& bucket, const std::vector<Claim>& claims, Certainty certainty,
                Pins& pins);

// For a blob of which parts are missing.
void invalidate_hold(Transaction& transaction, std::string_view blob);

// Gives up some of the holds that nothing needs, and returns whether more are due. Unless `all` is set, the
// copy of a layer that the node still has stays for an hour, since a new VM is likely to need it again.
bool release_holds(Catalog& catalog, Bucket& bucket, bool all);

// Lists the whole bucket, and removes what is stray. Returns whether needed blobs are missing there. Those
// are held no more, so they are sent again where that can be done. No upload may be under way.
bool sweep_bucket(Catalog& catalog, Bucket& bucket);

}  // namespace ramet::storage
