// What the agent does to a Debian guest as a whole, such as setting its clock and its identity.
#pragma once

#include <thread>

#include "ramet/vmm/guest/service.h"

namespace ramet::guest {

class DebianSystem final : public System {
 public:
  void set_clock(int64_t unix_nanos) override;
  void slew_clock(int64_t nanos) override;
  void reseed(Bytes entropy) override;
  void rename(const std::string& name) override;
  void complete_identity(const std::string& name) override;
  void settle() override;
  void power_off() override;
  std::vector<std::string> file_worker() override;
  std::vector<std::string> ssh_server() override;

 private:
  void renew_identity(const std::string& name);

  std::string name_;  // Whose identity it has got since its boot.
  std::jthread syncing_;
};

}  // namespace ramet::guest
