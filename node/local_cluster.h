// A cluster on one host, to try things on. Its first node has the home, and HOME/cluster has the rest.
#pragma once

#include <vector>

#include "ramet/storage/layers/file.h"

namespace ramet {

constexpr uint32_t kMaxLocalNodes = 16;

// Lays it out, or adds nodes up to this count.
void prepare_local_cluster(const fs::path& home, const fs::path& config_file, uint32_t nodes);

// The homes of the nodes but the first. None if this home has no local cluster.
std::vector<fs::path> other_local_homes(const fs::path& home);

// These do nothing without a local cluster, or if it is done already.
void start_local_etcd(const fs::path& home);
void stop_local_etcd(const fs::path& home);

// One member, which lets in only those who have a certificate of the same authority. Its second port is for
// other members.
std::vector<std::string> etcd_arguments(const fs::path& data, const fs::path& certificates,
                                        const std::string& host, uint16_t port, uint16_t second_port);

}  // namespace ramet
