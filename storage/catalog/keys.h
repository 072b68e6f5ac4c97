// Every key in the catalog. A value is a 4-byte format version, then the Cap'n Proto struct named here.
#pragma once

#include <iomanip>
#include <string>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/storage/catalog/shared_keys.h"

namespace ramet::storage::keys {

// Sorts as the number does.
inline std::string sortable(uint64_t number) {
  return concat(std::setw(20), std::setfill('0'), number);
}

constexpr std::string_view kNode = "node";  // records::Node

constexpr std::string_view kAlive =
    "alive";  // records::Count: a recent time at which VMs ran, in Unix nanoseconds

constexpr std::string_view kTenants = "tenant/";  // api::TenantInfo
inline std::string tenant(std::string_view name) {
  return concat(kTenants, name);
}

// The keys that begin so are deleted with the tenant.
inline std::string of(std::string_view tenant) {
  return concat("of/", tenant, "/");
}

// For the keys that a store has whether or not it has tenants.
inline std::string within(std::string_view tenant) {
  return tenant == kDefaultTenant ? "" : of(tenant);
}

// In these two, `kind` is the prefix of an id, or kCachedKind.
constexpr std::string_view kCachedKind = "cached";
inline std::string owned(std::string_view tenant, std::string_view kind) {  // And an id: records::Reference
  return concat(of(tenant), "owned/", kind, "/");
}
inline std::string owned_count(std::string_view tenant, std::string_view kind) {  // records::Count
  return concat(of(tenant), "count/", kind);
}

inline std::string meter(std::string_view tenant) {  // records::Meter
  return concat(of(tenant), "meter");
}
inline std::string meter(const VmId& id) {
  return concat("meter/", id);
}

constexpr std::string_view kTokens = "token/";  // records::Token
inline std::string token(const TokenId& id) {
  return concat(kTokens, id);
}

// These two are followed by a token's id, and hold a records::Reference to it.
inline std::string tokens_for(std::string_view vm_repository_or_maker) {
  return concat("bearer/", vm_repository_or_maker, "/");
}
constexpr std::string_view kTokenExpiries = "token-expiry/";
inline std::string token_expiry(int64_t unix_nanos) {
  return concat(kTokenExpiries, sortable(unix_nanos), "/");
}

constexpr std::string_view kRepositories = "repository/";  // records::Repository
inline std::string repository(const RepositoryId& id) {
  return concat(kRepositories, id);
}
inline std::string repository_name(std::string_view tenant, std::string_view name) {  // records::Reference
  return concat(of(tenant), "repository-name/", name);
}
inline std::string refs(const RepositoryId& id) {  // And a ref's name: records::Reference, to its object
  return concat("ref/", id, "/");
}

constexpr std::string_view kCachedSteps = "cached/";  // records::CachedStep
inline std::string cached_step(std::string_view tenant, std::string_view hash) {
  return concat(kCachedSteps, tenant, "/", hash);
}

constexpr std::string_view kVms = "vm/";  // records::Vm
inline std::string vm(const VmId& id) {
  return concat(kVms, id);
}

inline std::string vm_name(std::string_view tenant, std::string_view name) {  // records::Reference
  return concat(of(tenant), "vm-name/", name);
}

// The VMs that have a lifetime, in the order of their ends.
constexpr std::string_view kLifetimes = "lifetime/";  // records::Reference
inline std::string lifetime(int64_t end_unix_nanos, std::string_view vm) {
  return concat(kLifetimes, sortable(end_unix_nanos), "/", vm);
}

// The cached steps, and then the sticky VMs that have no VMM, in the order of their eviction. Each key is
// there once more, behind of(). It holds a records::Reference, to the step's hash or the VM.
constexpr std::string_view kEvictable = "evictable/";
inline std::string evictable(int64_t last_used_unix_nanos, std::string_view snapshot_of_step) {
  return concat(kEvictable, "-/", sortable(last_used_unix_nanos), "/", snapshot_of_step);
}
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

inline std::string snapshot_name(std::string_view tenant, std::string_view name) {  // records::Reference
  return concat(within(tenant), "name/", name);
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

// records::Count, the sum over all layers and repositories, and over those of one owner.
constexpr std::string_view kStoredBytes = "stored-bytes";
inline std::string stored_by(std::string_view tenant) {
  return concat("stored-by/tenant/", tenant);
}
inline std::string stored_by(const VmId& id) {
  return concat("stored-by/vm/", id);
}

inline std::string members(const TreeId& tree) {  // records::TreeMember
  return concat("tree/", tree, "/");
}
inline std::string member(const TreeId& tree, const VmId& id) {
  return concat(members(tree), id);
}

constexpr std::string_view kTemplates = "template/";  // records::Template
inline std::string templates_of(std::string_view tenant) {
  return concat(kTemplates, "of/", tenant, "/");
}
inline std::string template_for(std::string_view tenant, api::VmSize::Reader size, std::string_view image) {
  return concat(templates_of(tenant), size.getCpus(), "/", size.getMemoryBytes(), "/", size.getDiskBytes(),
                image.empty() ? "" : "/", image);
}

inline std::string result(std::string_view tenant,
                          std::string_view idempotency_key) {  // records::IdempotentResult
  return concat(within(tenant), "receipt/", idempotency_key);
}

constexpr std::string_view kExpiries = "expiry/";  // records::Reference, to a result's key
inline std::string expiry(int64_t unix_nanos, std::string_view key_of_result) {
  return concat(kExpiries, sortable(unix_nanos), "/", key_of_result);
}

constexpr std::string_view kLastEvent = "last-event";  // records::Count
constexpr std::string_view kEvents = "event/";         // api::Event, numbered from 1, without its cursor
inline std::string event(uint64_t number) {
  return concat(kEvents, sortable(number));
}

// A tenant's tail has its latest events among those that have left the node's log.
inline std::string tail(std::string_view tenant) {  // And a sortable number: api::Event
  return concat(of(tenant), "tail/");
}
inline std::string tail_size(std::string_view tenant) {  // records::Count
  return concat(of(tenant), "tail-size");
}
inline std::string last_lost_event(std::string_view tenant) {  // records::Count
  return concat(of(tenant), "last-lost-event");
}

// The rest of a node's part in a cluster.
constexpr std::string_view kLastNotice = "last-notice";  // records::Count. Only a node of a cluster has it.
constexpr std::string_view kNotices = "notice/";         // records::Notice
inline std::string notice(std::string_view subject) {
  return concat(kNotices, subject);
}

constexpr std::string_view kShared = "shared/";  // And one of shared_keys.h: records::Shared
inline std::string shared(std::string_view key) {
  return concat(kShared, key);
}

constexpr std::string_view kHandovers = "pledge/";  // records::PreparedHandover
inline std::string handover(std::string_view id) {
  return concat(kHandovers, id);
}
inline std::string in_handover(std::string_view subject) {  // records::Reference, to the prepared hand-over
  return concat("pledged/", subject);
}

// Another node's published snapshot, of which this one has a copy.
inline std::string borrowed(const SnapshotId& id) {  // api::SnapshotInfo
  return concat("borrowed/", id);
}

// A node's part in its bucket.
constexpr std::string_view kAttachment = "bucket";           // records::Attachment
constexpr std::string_view kDroppedBytes = "dropped-bytes";  // records::Count: the part of kStoredBytes
constexpr std::string_view kEntryCount = "entries";          // records::Count

constexpr std::string_view kRightsChanged = "rights-changed";  // records::Count: when, in Unix nanoseconds

constexpr std::string_view kEntries = "entry/";  // records::Entry, as the node's log has it
inline std::string entry(std::string_view subject) {
  return concat(kEntries, subject);
}

// The things that have left for a node whose log may not have them yet.
constexpr std::string_view kDeparted = "departed/";  // records::Reference
inline std::string departed(std::string_view thing) {
  return concat(kDeparted, thing);
}

constexpr std::string_view kHolds = "hold/";  // records::Hold
inline std::string hold(std::string_view blob) {
  return concat(kHolds, blob);
}

constexpr std::string_view kUnneeded = "unneeded/";  // records::Count: since when, in Unix nanoseconds
inline std::string unneeded(std::string_view blob) {
  return concat(kUnneeded, blob);
}

inline std::string copy_of(std::string_view boot_file) {  // records::Blob, which may have been collected
  return concat("copy-of/", boot_file);
}

// In these two, `target` is the id of a snapshot, a layer, a file or a blob.
constexpr std::string_view kReferenceCounts = "count/";  // records::Count
inline std::string reference_count(std::string_view target) {
  return concat(kReferenceCounts, target);
}

constexpr std::string_view kPins = "pin/";  // records::Count, of the references that are pins
inline std::string pin(std::string_view target) {
  return concat(kPins, target);
}

}  // namespace ramet::storage::keys
