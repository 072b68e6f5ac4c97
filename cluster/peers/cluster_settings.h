// The settings with which a node joins a cluster.
#pragma once

#include <vector>

#include "ramet/api/rpc/listening.h"

namespace ramet {

// config/ramet.toml describes these.
struct ClusterSettings {
  std::optional<TcpAddress> listen;  // Without it, the node is in no cluster.
  std::string advertise;
  std::vector<std::string> etcd;
  fs::path certificates;

  // In the emulated host: the address that stands for the real host's loopback.
  std::string outer_loopback;
};

// The files in `certificates`.
constexpr const char* kAuthorityFile = "authority.pem";
constexpr const char* kCertificateFile = "certificate.pem";
constexpr const char* kKeyFile = "key.pem";

// Every certificate of a cluster has this name. All who hold one are trusted alike.
constexpr const char* kClusterName = "ramet-cluster";

}  // namespace ramet
