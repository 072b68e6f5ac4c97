// One of a command's output pipes. It keeps what it has read until the node acknowledges it, and stops
// reading when that is too much.
#pragma once

#include <optional>

#include <kj/async-io.h>
#include <kj/async-unix.h>

#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/rpc/condition.h"
#include "ramet/storage/layers/file.h"

namespace ramet::guest {

class Output {
 public:
  static constexpr size_t kKeptBytes = size_t{2} * agent::MAX_CHUNK_BYTES;

  Output(kj::AsyncIoContext& io, File pipe);
  ~Output();

  // Acknowledges all before `offset`, and waits until there is more, or the end.
  kj::Promise<void> wait_beyond(uint64_t offset);

  // The oldest bytes that are kept, and their offset.
  [[nodiscard]] Bytes front() const;
  [[nodiscard]] uint64_t front_offset() const { return front_offset_; }

  // What lay between the last that was acknowledged and front().
  [[nodiscard]] uint64_t lost_bytes() const { return lost_bytes_; }

  // While nobody reads, old output makes room for new.
  void set_detached(bool detached);

  // Makes the latest bytes unread again, as far as they came after it was first detached.
  void rewind();

  // Ends the stream with what the pipe holds now. The promise discards what background processes write later,
  // so that they neither block nor get SIGPIPE. It may outlive this object.
  kj::Promise<void> finish();

 private:
  class Source;

  kj::Promise<void> pump();
  void keep(Bytes bytes);
  void drop_front(size_t count);

  kj::Own<Source> source_;
  std::vector<uint8_t> kept_;
  std::optional<std::vector<uint8_t>> dropped_;  // The latest before those, once it has been detached.
  uint64_t front_offset_ = 0;
  uint64_t lost_bytes_ = 0;
  bool detached_ = false;
  bool ended_ = false;
  Condition grew_;
  Condition shrank_;
  kj::Promise<void> pump_;
};

}  // namespace ramet::guest
