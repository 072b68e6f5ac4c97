// Every key in etcd. A "thing" is a VM, a published snapshot or a repository.
#pragma once

#include "ramet/storage/catalog/shared_keys.h"

namespace ramet::etcd_keys {

constexpr std::string_view kShared = "shared/";  // And one of storage/catalog/shared_keys.h.
inline std::string shared(std::string_view key, std::string_view rest = "") {
  return concat(kShared, key, rest);
}

inline std::string owner(std::string_view thing) {  // A node's id.
  return concat("owner/", thing);
}

inline std::string held(std::string_view node, std::string_view thing = "") {  // records::Listing
  return concat("held/", node, "/", thing);
}

// These two hold the id of the node that is at work on it, under a lease.
inline std::string name_claim(std::string_view kind, std::string_view tenant, std::string_view name) {
  return concat("claim/", kind, "/", tenant, "/", name);
}
inline std::string key_claim(std::string_view tenant, std::string_view idempotency_key) {
  return concat("key/", tenant, "/", idempotency_key);
}

// A hand-over that may yet be committed. Empty, and under its source's lease.
inline std::string open(std::string_view handover) {
  return concat("open/", handover);
}

// One that was committed, and that this node has yet to carry out. Empty.
inline std::string committed(std::string_view node, std::string_view handover) {
  return concat("committed/", node, "/", handover);
}

}  // namespace ramet::etcd_keys
