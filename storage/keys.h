#pragma once

#include <iomanip>
#include <string>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

// Every key in the catalog. A value is a 4-byte format version, then the Cap'n Proto struct named here.
namespace ramet::storage::keys {

// Sorts as the number does.
inline std::string sortable(uint64_t number) {
  return concat(std::setw(20), std::setfill('0'), number);
}

constexpr std::string_view kNode = "node";  // records::Node

constexpr std::string_view kVms = "vm/";  // records::Vm
inline std::string vm(const VmId& id) {
  return concat(kVms, id);
}

// The sticky VMs that have no VMM, in the order of their eviction.
constexpr std::string_view kEvictable = "evictable/";  // records::Reference, to the VM
inline std::string evictable(uint8_t priority, int64_t last_used_unix_nanos, const VmId& id) {
  return concat(kEvictable, sortable(priority), "/", sortable(last_used_unix_nanos), "/", id);
}

constexpr std::string_view kSnapshots = "snapshot/";  // records::Snapshot
inline std::string snapshot(const SnapshotId& id) {
  return concat(kSnapshots, id);
}

inline std::string machine(const SnapshotId& id) {  // saved::Machine
  return concat("machine/", id);
}

// The snapshots that users have taken. The others are cuts and templates.
constexpr std::string_view kPublished = "published/";  // api::SnapshotInfo
inline std::string published(const SnapshotId& id) {
  return concat(kPublished, id);
}

inline std::string snapshot_name(std::string_view name) {  // records::Reference, to the snapshot
  return concat("name/", name);
}

constexpr std::string_view kLayers = "layer/";  // records::Layer
inline std::string layer(const LayerId& id) {
  return concat(kLayers, id);
}

inline std::string children(const LayerId& parent) {  // records::Reference, to a layer with this parent
  return concat("child/", parent, "/");
}
inline std::string child(const LayerId& parent, const LayerId& id) {
  return concat(children(parent), id);
}

// The layers around which a merge may have become worthwhile.
constexpr std::string_view kMergeHints = "merge/";  // records::Reference, to the layer
inline std::string merge_hint(const LayerId& id) {
  return concat(kMergeHints, id);
}

constexpr std::string_view kStoredBytes = "stored-bytes";  // records::Count, the sum over all layers

inline std::string members(const TreeId& tree) {  // records::TreeMember
  return concat("tree/", tree, "/");
}
inline std::string member(const TreeId& tree, const VmId& id) {
  return concat(members(tree), id);
}

constexpr std::string_view kTemplates = "template/";  // records::Template
inline std::string template_for(api::VmSize::Reader size) {
  return concat(kTemplates, size.getCpus(), "/", size.getMemoryBytes(), "/", size.getDiskBytes());
}

inline std::string receipt(std::string_view idempotency_key) {  // records::Receipt
  return concat("receipt/", idempotency_key);
}

constexpr std::string_view kExpiries = "expiry/";  // records::Reference, to a receipt's key
inline std::string expiry(int64_t unix_nanos, std::string_view idempotency_key) {
  return concat(kExpiries, sortable(unix_nanos), "/", idempotency_key);
}

constexpr std::string_view kLastEvent = "last-event";  // records::Count
constexpr std::string_view kEvents = "event/";         // api::Event, numbered from 1, without its cursor
inline std::string event(uint64_t number) {
  return concat(kEvents, sortable(number));
}

// In these two, `target` is the id of a snapshot, a layer or a file.
constexpr std::string_view kReferenceCounts = "count/";  // records::Count
inline std::string reference_count(std::string_view target) {
  return concat(kReferenceCounts, target);
}

constexpr std::string_view kPins = "pin/";  // records::Count, of the references that are pins
inline std::string pin(std::string_view target) {
  return concat(kPins, target);
}

}  // namespace ramet::storage::keys
