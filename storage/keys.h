#pragma once

#include <iomanip>
#include <string>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

// Every key in the catalog. A value is a 4-byte format version, then the Cap'n Proto struct named here.
namespace ramet::storage::keys {

constexpr std::string_view kNode = "node";  // records::Node

constexpr std::string_view kVms = "vm/";  // records::Vm
inline std::string vm(const VmId& id) {
  return concat(kVms, id);
}

constexpr std::string_view kSnapshots = "snapshot/";  // records::Snapshot
inline std::string snapshot(const SnapshotId& id) {
  return concat(kSnapshots, id);
}

inline std::string machine(const SnapshotId& id) {  // saved::Machine
  return concat("machine/", id);
}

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
  return concat(kExpiries, std::setw(20), std::setfill('0'), unix_nanos, "/", idempotency_key);
}

// `target` is the id of a snapshot or a file.
inline std::string reference_count(std::string_view target) {  // records::ReferenceCount
  return concat("count/", target);
}

constexpr std::string_view kPins = "pin/";  // records::Reference
inline std::string pin(std::string_view target) {
  return concat(kPins, target);
}

}  // namespace ramet::storage::keys
