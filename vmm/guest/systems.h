// The two kinds of guests: Debian with systemd, and an OCI image under config/images/image-init.
#pragma once

#include "ramet/vmm/guest/linux_system.h"

namespace ramet::guest {

class DebianSystem final : public LinuxSystem {
 public:
  void power_off() override;
  std::vector<std::string> file_worker() override;
  std::vector<std::string> ssh_server() override;

 private:
  void await_boot() override;
};

class ImageSystem final : public LinuxSystem {
 public:
  ImageSystem();

  void power_off() override;
  std::vector<std::string> file_worker() override;
  std::vector<std::string> ssh_server() override { return {}; }

 private:
  void await_boot() override {}
};

// An image's users are in its files. Its modules for the name service may be for another libc than the
// agent's.
void look_up_users_in_files();

// Has the root filesystem fill its disk. An image need not have resize2fs.
void grow_root_filesystem();

}  // namespace ramet::guest
