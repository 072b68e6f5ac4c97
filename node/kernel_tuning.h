// What this host's kernel is, and which of its settings hold Ramet back.
#pragma once

#include <string>
#include <vector>

#include "ramet/storage/layers/file.h"

namespace ramet {

// Each is empty, or zero, where the kernel doesn't say.
struct KernelFacts {
  // `root` is "/", unless /proc and /sys are elsewhere.
  static KernelFacts read(const fs::path& root = "/");

  [[nodiscard]] bool is_older_than(unsigned major, unsigned minor) const;

  std::string release;
  std::string cpu_name;
  std::string clock_source;
  std::string huge_pages;     // The mode that is on.
  std::string nx_huge_pages;  // KVM's parameter.
  bool has_cgroups = false;
  bool favors_dynamic_cgroups = false;
  bool restricts_user_namespaces = false;  // By AppArmor, as on Ubuntu.
  bool refuses_userfaultfd = false;        // To this user.
  uint64_t max_tasks = 0;
};

struct Tuning {
  std::string name;
  bool is_required;
  std::string finding;
  std::string advice;
};

std::vector<Tuning> tuning_for(const KernelFacts& kernel);

}  // namespace ramet
