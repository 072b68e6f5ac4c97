// Makes the certificates with which a cluster's nodes know each other.
#pragma once

#include <string>
#include <vector>

#include "ramet/storage/layers/file.h"

namespace ramet {

// Makes a cluster's authority in `directory` unless it has one, and a certificate for a node or a member of
// etcd in a folder that is named after the first host. Returns that folder.
fs::path certify(const fs::path& directory, const std::vector<std::string>& hosts);

}  // namespace ramet
