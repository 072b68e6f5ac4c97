#include "ramet/node/kernel_tuning.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

// A running VM with one vCPU has about ten threads, and more while it reads from a slow disk.
constexpr uint64_t kTasksPerVm = 10;
constexpr uint64_t kEnoughTasks = 65536;

std::string first_line_with(const fs::path& path, std::string_view part = "") {
  std::ifstream lines(path);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(part) != std::string::npos) {
      return line;
    }
  }
  return "";
}

std::string between(const std::string& text, std::string_view before, std::string_view after = "\n") {
  const size_t found = text.find(before);
  const std::string rest = found == std::string::npos ? "" : text.substr(found + before.size());
  return rest.substr(0, rest.find(after));
}

uint64_t number_in(const fs::path& path) {
  uint64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

}  // namespace

KernelFacts KernelFacts::read(const fs::path& root) {
  const fs::path settings = root / "proc/sys/kernel";
  const std::string cgroups = first_line_with(root / "proc/mounts", " cgroup2 ");
  return {
      .release = first_line_with(settings / "osrelease"),
      .cpu_name = between(first_line_with(root / "proc/cpuinfo", "model name"), ": "),
      .clock_source =
          first_line_with(root / "sys/devices/system/clocksource/clocksource0/current_clocksource"),
      .huge_pages = between(first_line_with(root / "sys/kernel/mm/transparent_hugepage/enabled"), "[", "]"),
      .nx_huge_pages = first_line_with(root / "sys/module/kvm/parameters/nx_huge_pages"),
      .has_cgroups = !cgroups.empty(),
      .favors_dynamic_cgroups = cgroups.find("favordynmods") != std::string::npos,
      .restricts_user_namespaces = number_in(settings / "apparmor_restrict_unprivileged_userns") == 1,
      .refuses_userfaultfd = ::access((root / "dev/userfaultfd").c_str(), R_OK | W_OK) != 0,
      .max_tasks = std::min(number_in(settings / "pid_max"), number_in(settings / "threads-max"))};
}

bool KernelFacts::is_older_than(unsigned major, unsigned minor) const {
  std::pair<unsigned, unsigned> version;
  char dot = 0;
  return std::istringstream(release) >> version.first >> dot >> version.second &&
         version < std::pair(major, minor);
}

std::vector<Tuning> tuning_for(const KernelFacts& kernel) {
  std::vector<Tuning> all;
  if (kernel.is_older_than(6, 1)) {
    all.push_back({"kernel", true, concat("Ramet needs Linux 6.1 or later, and this is ", kernel.release),
                   "install a newer kernel"});
  } else if (kernel.is_older_than(6, 12) && kernel.has_cgroups && !kernel.favors_dynamic_cgroups &&
             kernel.nx_huge_pages != "never") {
    // KVM starts a thread for each machine and moves that to a cgroup, which waits for an RCU grace period.
    all.push_back(
        {"kernel", false,
         concat("under Linux ", kernel.release, ", each fork waits some 10 ms for the kernel"),
         "run `mount -o remount,favordynmods /sys/fs/cgroup` at each boot. On a CPU without the flaw "
         "itlb_multihit, booting with kvm.nx_huge_pages=never does the same"});
  }
  if (kernel.huge_pages.empty() || kernel.huge_pages == "never") {
    all.push_back({"huge pages", false,
                   "transparent huge pages are off, which makes a fork's pause about ten times longer",
                   "write madvise to /sys/kernel/mm/transparent_hugepage/enabled"});
  }
  if (kernel.refuses_userfaultfd) {
    all.push_back(
        {"wakes", false,
         "this user can't open /dev/userfaultfd, so a wake loads all of a guest's scattered memory first, "
         "which can take seconds",
         "run `sudo setfacl -m user:$USER:rw /dev/userfaultfd` at each boot. The package's service does that "
         "for its own user"});
  }
  if (kernel.clock_source == "hpet" || kernel.clock_source == "acpi_pm") {
    all.push_back({"clock", false,
                   concat("the host keeps time by ", kernel.clock_source,
                          ", so guests' clocks are slow to read and may be uneven"),
                   "`dmesg` says why the kernel has given the TSC up"});
  }
  if (kernel.max_tasks > 0 && kernel.max_tasks < kEnoughTasks) {
    all.push_back({"tasks", false,
                   concat("the host allows ", kernel.max_tasks, " tasks, which is enough for about ",
                          kernel.max_tasks / kTasksPerVm, " running VMs"),
                   "for more, raise the sysctls kernel.pid_max and kernel.threads-max"});
  }
  return all;
}

}  // namespace ramet
