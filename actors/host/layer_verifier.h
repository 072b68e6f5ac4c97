// Checks memory layers that have not been checked since the host's boot, on a thread of its own at a low
// priority. No VM waits for it: until it is done, a VMM checks what its guest touches.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "ramet/actors/core/services.h"

namespace ramet {

class LayerVerifier {
 public:
  explicit LayerVerifier(Services& services) : services_(services) {}

  // Takes the top of a chain.
  void add(const std::string& top);

 private:
  void run(const std::stop_token& stop);
  void verify(const std::string& top, const std::stop_token& stop) const;

  Services& services_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::set<std::string> tops_;
  std::jthread thread_;  // From the first chain on.
};

}  // namespace ramet
