#include "ramet/storage/bucket/attaching.h"

#include "ramet/schema/size.h"
#include "ramet/storage/bucket/holds.h"
#include "ramet/storage/bucket/protocol/logs.h"
#include "ramet/storage/catalog/shared_keys.h"

namespace ramet::storage {
namespace {

// All nodes of a new cluster make the same marker, so it doesn't matter which is first.
Marker own_first_marker(const Catalog& catalog, bool is_clustered) {
  if (is_clustered && !has_joined(catalog)) {
    fail(ErrorCode::UNAVAILABLE, "this node has yet to join its cluster");
  }
  return first_marker(is_clustered ? catalog.shared(shared_keys::kSecret).value() : catalog.node_id());
}

Marker claim_bucket(const Catalog& catalog, Bucket& bucket, const std::string& url, bool is_clustered,
                    const std::optional<Marker>& found) {
  Marker own = own_first_marker(catalog, is_clustered);
  if (found) {
    const std::string_view era = view((*found)->getEra());
    if (era != view(own->getEra()) &&
        !(is_clustered && catalog.shared(concat(shared_keys::kBucketEras, era)))) {
      fail(ErrorCode::WRONG_STATE, url,
           " belongs to another node or cluster; give bucket.url another prefix, or ",
           "take that one's place with `ramet recover` in an empty home");
    }
    return *found;
  }
  if (!list_writers(bucket).empty()) {
    fail(ErrorCode::WRONG_STATE, url, " has nodes' logs, but its object ", kMarkerName,
         " is missing; put it back, or give bucket.url another prefix");
  }
  bucket.put(kMarkerName, own.bytes());
  return own;
}

}  // namespace

bool has_joined(const Catalog& catalog) {
  return catalog.shared(shared_keys::kSecret).has_value();
}

void attach(Catalog& catalog, Bucket& bucket, const std::string& url, bool is_clustered) {
  const Attachment before = attachment_of(catalog);
  if (before->hasMarker() && view(before->getUrl()) == url) {
    return;
  }
  const auto found = bucket.find_record<records::Marker>(kMarkerName);
  if (before->hasMarker() && found && (*found)->getId() == before->getMarker().getId()) {
    if ((*found)->getEra() != before->getMarker().getEra()) {
      fail(ErrorCode::WRONG_STATE, url, " is no copy of ", view(before->getUrl()),
           ", which this node used last: one of them has been recovered since they parted; go back to that "
           "URL, or give bucket.url an empty prefix");
    }
    // It is the same bucket under another URL, or a copy, which may lack the latest.
    catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
      change_attachment(transaction, [&](auto root) {
        root.setUrl(url);
        root.setNeedsSweep(true);
      });
    });
    return;
  }
  if (catalog.dropped_bytes() > 0) {
    fail(ErrorCode::WRONG_STATE, format_bytes(catalog.dropped_bytes()), " of this node's layers are only in ",
         view(before->getUrl()), "; copy its objects to ", url, " first");
  }
  const Marker marker = claim_bucket(catalog, bucket, url, is_clustered, found);
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    clear_bucket_records(transaction);
    change_attachment(transaction, [&](auto root) {
      root.setUrl(url);
      root.setMarker(*marker);
    });
  });
}

bool has_own_log(const Catalog& catalog, Bucket& bucket) {
  const Attachment attachment = attachment_of(catalog);
  const uint64_t last = last_segment(bucket, writer_of(catalog));
  if (last > attachment->getLastSegment()) {
    fail(ErrorCode::WRONG_STATE,
         "the bucket has a later state of this node than its home does, which may be a copy; ",
         "run `ramet recover` in an empty home, or give bucket.url another prefix");
  }
  const uint64_t last_sent = attachment->getLastSegment() - (attachment->getIsLastSent() ? 0 : 1);
  return last >= last_sent || last_sent < attachment->getFirstSegment() || count_entries(catalog) == 0;
}

}  // namespace ramet::storage
