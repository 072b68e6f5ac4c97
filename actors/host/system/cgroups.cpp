#include "ramet/actors/host/system/cgroups.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

constexpr const char* kMountPoint = "/sys/fs/cgroup";
constexpr std::string_view kTreePrefix = "tree-";

// A VM that has used up its time stands still until the period ends, so that is short. The kernel takes no
// quota below a millisecond.
constexpr double kCpuPeriodMicros = 10'000;
constexpr double kLeastQuotaMicros = 1000;

void set(const fs::path& file, const std::string& value) {
  check(::write(File::open(file, O_WRONLY).get(), value.data(), value.size()), "write to ", file);
}

// Zero if it has none.
uint64_t memory_cap_of(const fs::path& tree) {
  uint64_t bytes = 0;
  std::ifstream(tree / "memory.max") >> bytes;
  return bytes;
}

std::vector<fs::path> children_of(const fs::path& cgroup, std::string_view prefix = "") {
  std::vector<fs::path> children;
  std::error_code gone_meanwhile;
  for (const auto& entry : fs::directory_iterator(cgroup, gone_meanwhile)) {
    if (entry.is_directory(gone_meanwhile) && entry.path().filename().native().starts_with(prefix)) {
      children.push_back(entry.path());
    }
  }
  return children;
}

// A directory has a link for each of its subdirectories, and two more.
uint64_t shares_of(const fs::path& tree) {
  return fs::hard_link_count(tree) - 2 + 1;
}

fs::path own_cgroup() {
  std::ifstream lines("/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("0::/")) {
      return kMountPoint + line.substr(3);
    }
  }
  return {};
}

}  // namespace

fs::path Cgroups::find_delegated() {
  const fs::path own = own_cgroup();
  const fs::path root = own.filename() == "node" ? own.parent_path() : own;
  char mark = 0;
  return ::getxattr(root.c_str(), "user.delegate", &mark, 1) == 1 && mark == '1' ? root : fs::path();
}

Cgroups::Cgroups(fs::path root) : root_(std::move(root)) {
  // A cgroup that hands controllers down can't hold processes itself.
  if (std::error_code no_cgroup; fs::equivalent(own_cgroup(), root_, no_cgroup)) {
    fs::create_directory(root_ / "node");
    set(root_ / "node/cgroup.procs", "0");
  }
  set(root_ / "cgroup.subtree_control", "+cpu +memory");
}

void Cgroups::add(pid_t pid, uint64_t memory_bytes, double cpus) const {
  const pid_t session = ::getsid(pid);
  if (session < 0) {
    return;  // It has ended.
  }
  const fs::path tree = root_ / concat(kTreePrefix, session);
  const fs::path own = tree / std::to_string(pid);
  fs::create_directories(own);
  set(tree / "cgroup.subtree_control", "+cpu");
  set(tree / "memory.max", std::to_string(shares_of(tree) * memory_bytes));
  const double quota = std::max(cpus * kCpuPeriodMicros, kLeastQuotaMicros);
  set(own / "cpu.max", concat(std::lround(quota), " ", std::lround(quota / cpus)));
  const std::string number = std::to_string(pid);
  if (::write(File::open(own / "cgroup.procs", O_WRONLY).get(), number.data(), number.size()) < 0 &&
      errno != ESRCH) {
    fail_with_errno(errno, concat("move a process to ", own));
  }
}

void Cgroups::sweep() const {
  for (const fs::path& tree : children_of(root_, kTreePrefix)) {
    const uint64_t shares = shares_of(tree);
    // The kernel refuses for as long as a process is in it.
    for (const fs::path& member : children_of(tree)) {
      ::rmdir(member.c_str());
    }
    const uint64_t cap = memory_cap_of(tree);
    if (::rmdir(tree.c_str()) < 0 && cap > 0 && shares_of(tree) < shares) {
      set(tree / "memory.max", std::to_string(cap / shares * shares_of(tree)));
    }
  }
}

Cgroups::Totals Cgroups::totals() const {
  Totals totals;
  for (const fs::path& tree : children_of(root_, kTreePrefix)) {
    totals.memory_bytes += memory_cap_of(tree);
    for (const fs::path& member : children_of(tree)) {
      pid_t pid = 0;
      totals.processes += std::ifstream(member / "cgroup.procs") >> pid ? 1 : 0;
    }
  }
  return totals;
}

}  // namespace ramet
