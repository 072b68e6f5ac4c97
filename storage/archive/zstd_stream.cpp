#include "ramet/storage/archive/zstd_stream.h"

#include <zstd.h>

#include <array>

#include "ramet/schema/error.h"

namespace ramet::storage {

Compressor::Compressor(ByteWriter output)
    : output_(std::move(output)), context_(ZSTD_createCCtx(), ZSTD_freeCCtx), buffer_(ZSTD_CStreamOutSize()) {
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1);
}

void Compressor::compress(Bytes bytes, bool last) {
  ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
  for (size_t pending = 1; last ? pending > 0 : in.pos < in.size;) {
    ZSTD_outBuffer out{buffer_.data(), buffer_.size(), 0};
    pending = ZSTD_compressStream2(context_.get(), &out, &in, last ? ZSTD_e_end : ZSTD_e_continue);
    if (ZSTD_isError(pending) != 0) {
      fail(ErrorCode::INTERNAL, "cannot compress: ", ZSTD_getErrorName(pending));
    }
    output_(Bytes(buffer_).first(out.pos));
  }
}

Decompressor::Decompressor(ByteReader input)
    : input_(std::move(input)), context_(ZSTD_createDCtx(), ZSTD_freeDCtx), buffer_(ZSTD_DStreamInSize()) {}

size_t Decompressor::read_some(MutableBytes target) {
  ZSTD_outBuffer out{target.data(), target.size(), 0};
  while (!ended_) {
    ZSTD_inBuffer in{unread_.data(), unread_.size(), 0};
    const size_t wanted = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(wanted) != 0) {
      fail(ErrorCode::CORRUPT, "the archive is damaged, or is not one that `ramet export` wrote (",
           ZSTD_getErrorName(wanted), ")");
    }
    unread_ = unread_.subspan(in.pos);
    ended_ = wanted == 0;
    if (out.pos > 0) {
      break;
    }
    if (!ended_ && unread_.empty() && (unread_ = Bytes(buffer_).first(input_(buffer_))).empty()) {
      fail(ErrorCode::CORRUPT, "the archive is cut short");
    }
  }
  return out.pos;
}

void Decompressor::read(MutableBytes target) {
  while (!target.empty()) {
    const size_t count = read_some(target);
    if (count == 0) {
      fail(ErrorCode::CORRUPT, "the archive ends too early, or is not one that `ramet export` wrote");
    }
    target = target.subspan(count);
  }
}

void Decompressor::finish() {
  std::array<uint8_t, 1> more{};
  if (read_some(more) > 0 || !unread_.empty() || input_(more) > 0) {
    fail(ErrorCode::CORRUPT, "the archive has more bytes after its end");
  }
}

}  // namespace ramet::storage
