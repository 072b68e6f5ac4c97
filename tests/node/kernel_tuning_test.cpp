#include "ramet/node/kernel_tuning.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// The files of Debian 12 as it is installed.
struct Kernel {
  Kernel() {
    set("proc/sys/kernel/osrelease", "6.1.0-50-amd64");
    set("proc/sys/kernel/pid_max", "4194304");
    set("proc/sys/kernel/threads-max", "1027310");
    set("proc/mounts", "proc /proc proc rw 0 0\ncgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate 0 0");
    set("sys/kernel/mm/transparent_hugepage/enabled", "[always] madvise never");
    set("sys/module/kvm/parameters/nx_huge_pages", "N");
    set("sys/devices/system/clocksource/clocksource0/current_clocksource", "tsc");
    set("dev/userfaultfd", "");
  }

  void set(const fs::path& file, const std::string& text) const {
    fs::create_directories((root / file).parent_path());
    replace_file(root / file, text + "\n");
  }

  [[nodiscard]] std::string advice() const {
    std::string all;
    for (const Tuning& tuning : tuning_for(KernelFacts::read(root.path()))) {
      all += concat(tuning.is_required ? "required: " : "", tuning.finding, "; ", tuning.advice, "\n");
    }
    return all;
  }

  TemporaryDirectory root;
};

TEST_CASE_METHOD(Kernel, "Linux 6.1 is told how to make KVM's machines quickly, until that is done") {
  CHECK(advice() == containing("remount,favordynmods"));
  SECTION("by the mount option") {
    set("proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0");
  }
  SECTION("by KVM's parameter") {
    set("sys/module/kvm/parameters/nx_huge_pages", "never");
  }
  SECTION("by a newer kernel") {
    set("proc/sys/kernel/osrelease", GENERATE("6.12.117+deb13-amd64", "7.2.13-1"));
  }
  CHECK(advice().empty());
}

TEST_CASE_METHOD(Kernel, "Each setting of the kernel that holds Ramet back is named") {
  set("proc/sys/kernel/osrelease", "5.15.0-91-generic");
  set("proc/sys/kernel/pid_max", "32768");
  set("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]");
  set("sys/devices/system/clocksource/clocksource0/current_clocksource", "hpet");
  fs::remove(root / "dev/userfaultfd");
  for (const char* part : {"required: Ramet needs Linux 6.1", "kernel.pid_max", "huge pages are off",
                           "by hpet", "can't open /dev/userfaultfd"}) {
    CHECK(advice() == containing(part));
  }
}

}  // namespace
}  // namespace ramet::testing
