#include "ramet/vmm/guest/systems.h"

#include <linux/fs.h>
#include <nss.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <csignal>

#include "ramet/schema/error.h"
#include "ramet/schema/size.h"
#include "ramet/vmm/guest/file_worker.h"

namespace ramet::guest {
namespace {

void run(const std::vector<std::string>& argv) {
  const Child child = spawn(*own_command(argv), File());
  ::waitpid(child.pid, nullptr, 0);
}

}  // namespace

void DebianSystem::await_boot() {
  // A system on which some unit has failed is still usable.
  run({"systemctl", "is-system-running", "--wait", "--quiet"});
  // udev outlasts the boot, and every VM would do the rest of its work again. A reload ends its workers.
  run({"udevadm", "settle"});
  run({"udevadm", "control", "--reload"});
  run({"pidwait", "udev-worker"});
  // What most commands need is then in the page cache, which all VMs share.
  run({"bash", "-c", "true"});
}

void DebianSystem::power_off() {
  // systemd's signal for it, which needs no program and no free memory.
  check(::kill(1, SIGRTMIN + 4), "tell systemd to power off");
}

std::vector<std::string> DebianSystem::file_worker() {
  return {"/usr/sbin/ramet-agent", kFileWorkerFlag};
}

std::vector<std::string> DebianSystem::ssh_server() {
  fs::create_directories("/run/sshd");
  return {"/usr/sbin/sshd", "-i", "-f", "/etc/ssh/ramet_sshd_config"};
}

ImageSystem::ImageSystem() {
  look_up_users_in_files();
}

void ImageSystem::power_off() {
  check(::kill(1, SIGUSR2), "tell process 1 to power off");
}

std::vector<std::string> ImageSystem::file_worker() {
  // The image's LD_PRELOAD is for its own libc.
  return {"/dev/.ramet/bin/env", "-u", "LD_PRELOAD", "/dev/.ramet/agent", kFileWorkerFlag};
}

void look_up_users_in_files() {
  for (const char* database : {"passwd", "group", "initgroups"}) {
    check(::__nss_configure_lookup(database, "files"), "choose where users are looked up");
  }
}

void grow_root_filesystem() {
  // As in linux/ext4.h, which Debian 12 lacks. The blocks are pages.
  constexpr unsigned long kResize = _IOW('f', 16, uint64_t);
  uint64_t bytes = 0;
  check(::ioctl(File::open("/dev/vda").get(), BLKGETSIZE64, &bytes), "find the disk's size");
  const uint64_t blocks = bytes / kPageBytes;
  check(::ioctl(File::open("/").get(), kResize, &blocks), "grow the filesystem");
}

}  // namespace ramet::guest
