// One zstd frame with its checksum, as a stream.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ramet/schema/message.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace ramet::storage {

using ByteWriter = std::function<void(Bytes)>;
using ByteReader = std::function<size_t(MutableBytes)>;  // Returns 0 at the end.

class Compressor {
 public:
  explicit Compressor(ByteWriter output);

  void write(Bytes bytes) { compress(bytes, false); }
  void finish() { compress({}, true); }

 private:
  void compress(Bytes bytes, bool last);

  ByteWriter output_;
  std::shared_ptr<ZSTD_CCtx_s> context_;
  std::vector<uint8_t> buffer_;
};

// Throws `corrupt` for input that is damaged, cut short or too long.
class Decompressor {
 public:
  explicit Decompressor(ByteReader input);

  void read(MutableBytes target);

  // Checks the checksum, and that nothing follows. Until then, what was read may be wrong.
  void finish();

 private:
  // Returns 0 at the frame's end.
  size_t read_some(MutableBytes target);

  ByteReader input_;
  std::shared_ptr<ZSTD_DCtx_s> context_;
  std::vector<uint8_t> buffer_;
  Bytes unread_;
  bool ended_ = false;
};

}  // namespace ramet::storage
