// The settings of a node's engine. config/ramet.toml describes each.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "ramet/schema/machine.capnp.h"
#include "ramet/schema/size.h"
#include "ramet/storage/bucket/settings.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

// What new VMs boot.
struct GuestSettings {
  fs::path kernel;
  fs::path initramfs;  // Optional.
  fs::path root_disk;  // Optional: an ext4 image.
  std::string command_line;
  std::string ready_text;  // For a guest without an agent: it has booted when its console shows this.
};

struct Deadlines {
  std::chrono::milliseconds boot = std::chrono::minutes(1);
  std::chrono::milliseconds answer = std::chrono::seconds(30);  // Of a VMM or an agent.
  std::chrono::milliseconds stop =
      std::chrono::minutes(3);  // For a guest to shut down. systemd gives a service 90 s.
  std::chrono::milliseconds store = std::chrono::minutes(10);  // To write a snapshot.
  std::chrono::milliseconds step = std::chrono::minutes(30);   // Of a recipe.
  std::chrono::milliseconds health = std::chrono::minutes(2);  // For a dev server to answer.
  std::chrono::milliseconds git = std::chrono::minutes(10);    // For one clone, push or question.
  std::chrono::milliseconds peer = std::chrono::seconds(5);    // For etcd's answer, or a node's heartbeat.

  // How long a lease in etcd lasts, and so a node's standing.
  [[nodiscard]] std::chrono::seconds standing() const {
    return std::chrono::ceil<std::chrono::seconds>(2 * peer);
  }
};

struct AdmissionSettings {
  double overcommit = 10;
  uint64_t memory_floor_bytes = 256 * kMiB;
};

// A guest that does more work than this is not idle.
struct IdleSettings {
  double cpu_share = 0.1;  // Of one CPU.
  uint64_t disk_bytes_per_second = 64 * kKiB;
  uint64_t network_bytes_per_second = 256;
};

struct NetworkSettings {
  std::vector<std::string> allowed;  // Ranges.
  std::vector<std::string> denied;
  uint32_t max_connections = 1024;  // Of one VM.
};

struct JailSettings {
  bool enabled = true;
  std::string user = "nobody";  // For a node that runs as root.
  std::string group;            // Empty: that user's, or the node's own.
  std::string cgroup = "auto";  // Or a directory, or empty for none.
  double cpus_per_vcpu = 1.5;
  double cpus_for_devices = 1.5;

  // A cap below one CPU is meant to slow the guest down, and its vCPUs would take what the devices leave.
  [[nodiscard]] double cpu_cap(uint32_t vcpus) const {
    return vcpus * cpus_per_vcpu + (cpus_per_vcpu < 1 ? 0 : cpus_for_devices);
  }
};

struct NodeSettings {
  fs::path home;
  fs::path vmm_program;
  fs::path kvm_device = "/dev/kvm";
  std::string host_kind;  // For NodeInfo.
  GuestSettings guest;
  std::optional<saved::CpuKind> guest_cpu;       // None: "auto".
  std::string image_name;                        // By which a spec may ask for `guest`.
  std::map<std::string, fs::path> other_images;  // Directories with vmlinuz, initramfs and root.ext4.
  uint64_t max_image_bytes = 20 * kGiB;          // Of a tenant's image, unpacked.
  fs::path git_ca_file;                          // Empty: the system's.
  uint32_t default_cpus = 1;
  uint64_t default_memory_bytes = 512 * kMiB;
  uint64_t default_disk_bytes = 8 * kGiB;
  std::chrono::milliseconds default_idle_timeout{};
  std::vector<std::string> default_egress = {"open"};
  std::string preview_url;  // Such as "http://localhost:8080". Empty if there is no gateway.
  std::string console_url;  // The same for the console.
  bool is_clustered = false;
  NetworkSettings network;
  JailSettings jail;
  uint64_t quota_bytes = 0;       // 0: none.
  uint64_t disk_floor_bytes = 0;  // 0: by the size of the filesystem.
  uint32_t pool_vms = 0;
  storage::BucketSettings bucket;
  AdmissionSettings admission;
  IdleSettings idle;
  Deadlines deadlines;

  [[nodiscard]] saved::CpuKind cpu_kind() const {
    return guest_cpu.value_or(is_clustered ? saved::CpuKind::MOVABLE : saved::CpuKind::HOST);
  }
};

}  // namespace ramet
