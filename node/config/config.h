// Reads and writes a node's configuration file.
#pragma once

#include "ramet/actors/core/settings.h"
#include "ramet/api/e2b/options.h"
#include "ramet/api/gateway/preview_address.h"
#include "ramet/api/rpc/frontend.h"
#include "ramet/cluster/peers/cluster_settings.h"

namespace ramet {

enum class HostMode { kAuto, kKvm, kEmulated };
enum class LogFormat { kText, kJson };

// A node's configuration. config/ramet.toml describes each key.
struct Config {
  // Its guest holds only what the file says: the image supplies the rest.
  NodeSettings node;

  HostMode mode = HostMode::kAuto;
  std::string image = "debian-13";
  std::vector<std::string> other_images;  // Recipes' names, or absolute paths without a final slash.
  std::string mirror;
  std::string security_mirror;
  uint64_t emulated_memory_bytes = 4 * kGiB;
  uint64_t emulated_store_bytes = 64 * kGiB;
  ClusterSettings cluster;
  TcpSettings tcp;
  TcpSettings gateway{TcpAddress::parse("127.0.0.1:0"), {}, {}};
  ProxySettings proxying;
  e2b::Options e2b;
  TcpSettings console{TcpAddress::parse("127.0.0.1:0"), {}, {}};
  std::optional<TcpAddress> metrics;
  spdlog::level::level_enum log_level = spdlog::level::info;
  LogFormat log_format = LogFormat::kText;

  // No key: where Ramet's programs are, if not beside the running one.
  fs::path programs;
};

// In the homes of a local cluster, `ramet up --nodes` writes this, which is read after the configuration.
// So does `ramet selftest` in its scratch home.
constexpr const char* kOverlayFile = "cluster.toml";

// As guest.cpu is written.
std::string name_of(std::optional<saved::CpuKind> cpu);

// Reads `file` or, if that is empty, HOME/ramet.toml if there is one. A mistake is named with its line.
Config load_config(const fs::path& home, const fs::path& file);

// A configuration file that gives a node these settings, and needs no image.
std::string to_toml(const NodeSettings& settings, const ClusterSettings& cluster,
                    spdlog::level::level_enum log_level);

}  // namespace ramet
