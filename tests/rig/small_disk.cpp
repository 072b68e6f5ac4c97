#include "ramet/tests/rig/small_disk.h"

#include <linux/fs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "ramet/node/host.h"

namespace ramet::testing {

bool SmallDisk::is_possible() {
  return ::geteuid() == 0 && ::access("/dev/loop-control", R_OK | W_OK) == 0;
}

SmallDisk::SmallDisk(uint64_t bytes) {
  const fs::path image = directory_ / "image";
  fs::create_directory(path());
  check(::unshare(CLONE_NEWNS), "make a mount namespace");
  std::ignore = Program{{"mount", "--make-rslave", "/"}}.run();
  std::ignore = Program{
      {find_program("mke2fs"), "-q", "-t", "ext4", "-T", "default", "-m", "0", image,
       concat(bytes / kKiB,
              "K")}}.run();
  std::ignore = Program{{"mount", "--options", "loop", image, path()}}.run();
}

SmallDisk::~SmallDisk() {
  Background({"umount", "--lazy", path()}).wait();
}

File SmallDisk::fill_up_to(uint64_t free_bytes) const {
  File filler(check(::open(path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600), "make a file"));
  check(::fallocate(filler.get(), 0, 0, static_cast<off_t>(this->free_bytes() - free_bytes)),
        "fill the disk");
  return filler;
}

std::shared_ptr<void> SmallDisk::freeze() const {
  const auto root = std::make_shared<File>(File::open(path()));
  check(::ioctl(root->get(), FIFREEZE, 0), "freeze ", path());
  return {root.get(), [root](void* /*root*/) { ::ioctl(root->get(), FITHAW, 0); }};
}

}  // namespace ramet::testing
