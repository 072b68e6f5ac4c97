// The nodes' logs in a bucket, and how one is taken from its writer. A log has an entry for each thing of its
// node, and is made of numbered segments, each with the entries that have changed.
//
//   - A writer stores a segment, and then looks at the marker and for its fence. Only then does it report the
//     segment as sent, or remove anything that the segment has made needless.
//   - Whoever takes a log over changes the marker or stores a fence, and then reads the log.
//
// So the reader finds all that was reported as sent, with all its blobs. Nothing here knows the catalog, so
// that tests can run it under any schedule.
#pragma once

#include <map>
#include <set>

#include "ramet/schema/records.capnp.h"
#include "ramet/storage/bucket/objects/bucket.h"
#include "ramet/storage/bucket/protocol/names.h"

namespace ramet::storage {

using Marker = Message<records::Marker>;
using Segment = Message<records::Segment>;
using Entries = std::map<std::string, Message<records::Entry>>;  // By subject.

// Gets a `corrupt` failure, and throws it unless the work is to go on without what is damaged.
using DamagePolicy = std::function<void(const Failure&)>;
[[noreturn]] void refuse_damage(const Failure& failure);

// All the nodes that have this `founder` make the same one.
Marker first_marker(std::string_view founder);
Marker next_marker(const Marker& marker);
bool is_older(const Marker& marker, std::string_view era);

enum class Fate {
  kActive,
  kSuperseded,  // The bucket was recovered elsewhere.
  kFenced,      // Its node is being forgotten.
  kRetired,     // Other nodes have all that the bucket had of it.
};

// The first throws if the bucket's marker is missing, or is that of another bucket. It replaces a marker of
// an older era, unless a later era has a log.
Fate fate_of(Bucket& bucket, const Marker& own, const std::string& writer);
Fate fate_among_peers(Bucket& bucket, const std::string& writer);

// Throws `wrongState` unless it is active.
void require_active(Fate fate);

void append(Bucket& bucket, const Marker& own, const std::string& writer, uint64_t number,
            const Segment& segment);

// 0 if it has none.
uint64_t last_segment(Bucket& bucket, const Writer& writer);

// The oldest go first, so that what a crash leaves is still a whole log.
void remove_segments_before(Bucket& bucket, const Writer& writer, uint64_t number);

void fence(Bucket& bucket, const std::string& writer);
void retire(Bucket& bucket, const std::string& writer);
std::set<std::string> retired_writers(Bucket& bucket);

std::set<Writer> list_writers(Bucket& bucket);
std::string latest_era(Bucket& bucket);  // Of those that have a log.

struct Log {
  Writer writer;
  Segment last;
  Entries entries{};
};

// Visits the logs of the latest era that has a whole one, but for those of retired writers.
void read_logs(Bucket& bucket, const DamagePolicy& on_damage, const std::function<void(Log)>& visit);

// Where several logs have a thing, the one that has had it last counts.
void keep_latest(Entries& latest, const Message<records::Entry>& entry);

// A thing that is taken from a log gains more generations than hand-overs can have added since that entry.
constexpr uint64_t kGenerationsOfRescue = uint64_t{1} << 32;

}  // namespace ramet::storage
