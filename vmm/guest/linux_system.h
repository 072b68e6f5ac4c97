// What the agent does to any Linux guest as a whole: it sets its clock, its entropy and its identity.
#pragma once

#include <thread>

#include "ramet/vmm/guest/service.h"

namespace ramet::guest {

class LinuxSystem : public System {
 public:
  void set_clock(int64_t unix_nanos) final;
  void slew_clock(int64_t nanos) final;
  void reseed(Bytes entropy) final;
  void rename(const std::string& name) final;
  void complete_identity(const std::string& name) final;
  void settle() final;

 protected:
  virtual void await_boot() = 0;

 private:
  void renew_identity(const std::string& name);

  std::string name_;  // Whose identity it has got since its boot.
  std::jthread syncing_;
};

}  // namespace ramet::guest
