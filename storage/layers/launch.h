// How a control::Launch and its descriptors cross the socket that control::Preparation describes.
#pragma once

#include <optional>
#include <vector>

#include "ramet/schema/control.capnp.h"
#include "ramet/schema/message.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

class OutgoingLaunch {
 public:
  // Returns the number by which the message names it.
  int32_t add(File file);

  void send(File socket, const Message<control::Launch>& message) &&;

 private:
  std::vector<File> files_ = std::vector<File>(1);  // The first is for the message.
};

// Tells the VMM that no more will come.
void end_launch(const File& socket);

// Whether the VMM at the other end waits for its launch.
bool is_prepared(const File& socket);

class IncomingLaunch {
 public:
  // Gives nothing if the node has no use for this VMM.
  static std::optional<IncomingLaunch> await(File socket);

  control::Launch::Reader operator*() const { return *message_; }

  // Gives no descriptor for -1.
  File take(int32_t number) { return number < 0 ? File() : std::move(files_.at(number)); }

 private:
  explicit IncomingLaunch(std::vector<File> files);

  std::vector<File> files_;
  Message<control::Launch> message_;
};

}  // namespace ramet
