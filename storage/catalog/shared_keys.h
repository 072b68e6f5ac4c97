// The keys in etcd of which every node of a cluster keeps a copy, without their prefix.
#pragma once

#include "ramet/schema/error.h"

namespace ramet::storage::shared_keys {

// Signs previews' tokens, and tells one cluster from another.
constexpr std::string_view kSecret = "secret";

// Is written with every change that a caller waits for, so that each has a revision to see.
constexpr std::string_view kTick = "tick";

// These three are followed by a node's id.
constexpr std::string_view kMembers = "member/";   // peer::Member
constexpr std::string_view kAlive = "alive/";      // Empty, and under the node's lease.
constexpr std::string_view kDrained = "drained/";  // Empty. The node has nothing, and makes nothing.

// The copies of these two are the node's own records.
constexpr std::string_view kTenants = "tenant/";  // api::TenantInfo
constexpr std::string_view kTokens = "token/";    // records::Token

// And the era of a bucket's marker, which is then known to be this cluster's. Empty.
constexpr std::string_view kBucketEras = "bucket-era/";

constexpr std::string_view kNames = "name/";
constexpr std::string_view kRepositories = "repository/";

// The id of the snapshot or the repository that has this name. `kind` is the prefix of that id.
inline std::string name(std::string_view kind, std::string_view tenant, std::string_view name) {
  return concat(kNames, kind, "/", tenant, "/", name);
}

inline std::string repository(std::string_view id) {  // TENANT/NAME
  return concat(kRepositories, id);
}

}  // namespace ramet::storage::shared_keys
