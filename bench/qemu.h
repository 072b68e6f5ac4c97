// A QEMU process with KVM, its monitor and its guest's serial port.
#pragma once

#include <deque>

#include "report.h"

namespace ramet::testing {

class Qemu {
 public:
  using Json = nlohmann::json;

  // The descriptors keep their numbers in it.
  explicit Qemu(const Words& arguments, std::vector<int> descriptors = {});
  Qemu(const Qemu&) = delete;
  ~Qemu();

  // A command that is only sent is answered for by the next that waits.
  void send(const std::string& command, const Json& arguments = Json::object(), int descriptor = -1);
  Json execute(const std::string& command, const Json& arguments = Json::object());

  // Skips the events before it, and returns its time.
  std::chrono::microseconds await_event(const std::string& name, const Json& data = nullptr);

  void type(std::string_view text) const;

  // What the guest writes up to the end of this text.
  std::string read_until(std::string_view text);

 private:
  struct Channel {
    File socket;
    std::string unread;

    std::string read_until(std::string_view text);
  };

  // Returns a reply, or keeps an event and returns null.
  Json receive();

  Channel monitor_;
  Channel serial_;
  pid_t pid_ = 0;
  int unanswered_ = 0;
  std::deque<Json> events_;
};

}  // namespace ramet::testing
