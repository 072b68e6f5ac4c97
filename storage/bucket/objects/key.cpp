#include "ramet/storage/bucket/objects/key.h"

#include <sodium.h>
#include <unistd.h>
#include <zstd.h>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/records.capnp.h"
#include "ramet/storage/bucket/objects/object_store.h"

namespace ramet::storage {
namespace {

constexpr std::string_view kMagic = "RAMETOBJ";
constexpr size_t kHeaderBytes = kMagic.size() + sizeof(uint32_t);
constexpr size_t kFrameOffset = kHeaderBytes + crypto_aead_xchacha20poly1305_ietf_NPUBBYTES;
constexpr size_t kTagBytes = crypto_aead_xchacha20poly1305_ietf_ABYTES;

// Higher levels gain little on pages, and would be slower than a network.
constexpr int kCompressionLevel = 1;

std::string header() {
  return concat(kMagic, view(object_bytes(records::FORMAT_VERSION)));
}

// The frame stands between so many bytes.
std::string compress_between(size_t before, Bytes bytes, size_t after) {
  std::string result(before + ::ZSTD_compressBound(bytes.size()) + after, '\0');
  const size_t size = ::ZSTD_compress(&result[before], result.size() - before - after, bytes.data(),
                                      bytes.size(), kCompressionLevel);
  if (::ZSTD_isError(size) != 0) {
    fail(ErrorCode::INTERNAL, "cannot compress: ", ::ZSTD_getErrorName(size));
  }
  result.resize(before + size + after);
  return result;
}

}  // namespace

std::string compress(Bytes bytes) {
  return compress_between(0, bytes, 0);
}

std::string decompress(Bytes frame) {
  // The values that stand for an error are larger too.
  const uint64_t size = ::ZSTD_getFrameContentSize(frame.data(), frame.size());
  std::string result(size > kMaxObjectBytes ? 0 : size, '\0');
  if (::ZSTD_decompress(result.data(), result.size(), frame.data(), frame.size()) != size ||
      size != result.size()) {
    fail(ErrorCode::CORRUPT, "compressed bytes from the bucket are damaged");
  }
  return result;
}

bool Key::create(const fs::path& file) {
  if (fs::exists(file)) {
    return false;
  }
  // A link replaces nothing, so of nodes that share the file and start together, only one makes it.
  const fs::path own = concat(file.native(), ".", random_hex(8));
  try {
    replace_file(own, random_hex(sizeof bytes_) + "\n");
  } catch (...) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot make bucket.key_file: ", current_failure().message);
  }
  KJ_DEFER(::unlink(own.c_str()));
  if (::link(own.c_str(), file.c_str()) < 0) {
    return errno == EEXIST ? false : (fail_with_errno(errno, concat("make ", file)), false);
  }
  File::open(fs::absolute(file).parent_path()).sync();
  return true;
}

std::string Key::advice_on(const fs::path& new_file) {
  return concat("made the key ", new_file.native(),
                "; keep a copy on another machine, since the bucket is of no use without it");
}

Key Key::read(const fs::path& file) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr size_t kMaxFileBytes = 4096;
  if (!fs::is_regular_file(file)) {
    fail(ErrorCode::INVALID_ARGUMENT, "there is no bucket.key_file ", file, "; put the bucket's key there");
  }
  std::string text = fs::file_size(file) > kMaxFileBytes ? "" : read_file(file);
  text.erase(0, text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  Key key;
  size_t size = 0;
  if (::sodium_init() < 0 ||
      ::sodium_hex2bin(key.bytes_.data(), key.bytes_.size(), text.data(), text.size(), " \t\r\n", &size,
                       nullptr) != 0 ||
      size != key.bytes_.size()) {
    fail(ErrorCode::INVALID_ARGUMENT, "bucket.key_file ", file,
         " must have 64 hexadecimal digits, and nothing else");
  }
  return key;
}

std::string Key::seal(const std::string& name, Bytes content) const {
  if (::ZSTD_compressBound(content.size()) + kFrameOffset + kTagBytes > kMaxObjectBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "the object ", name, " would be too large for the bucket");
  }
  std::string object = compress_between(kFrameOffset, content, kTagBytes).replace(0, kHeaderBytes, header());
  const MutableBytes bytes = writable_array_bytes<char>(object);
  const MutableBytes nonce = bytes.first(kFrameOffset).subspan(kHeaderBytes);
  const MutableBytes frame = bytes.subspan(kFrameOffset, bytes.size() - kFrameOffset - kTagBytes);
  const std::string covered = header() + name;
  fill_random(nonce);
  ::crypto_aead_xchacha20poly1305_ietf_encrypt(frame.data(), nullptr, frame.data(), frame.size(),
                                               bytes_of(std::string_view(covered)).data(), covered.size(),
                                               nullptr, nonce.data(), bytes_.data());
  return object;
}

std::string Key::open(const std::string& name, std::string object) const {
  const MutableBytes bytes = writable_array_bytes<char>(object);
  const bool is_object = object.size() >= kFrameOffset + kTagBytes && object.starts_with(kMagic);
  if (is_object && !object.starts_with(header())) {
    uint32_t version = 0;
    std::ranges::copy(bytes.first(kHeaderBytes).subspan(kMagic.size()),
                      writable_object_bytes(version).begin());
    fail(ErrorCode::INCOMPATIBLE, "the bucket's object ", name, " has format version ", version,
         ", and this release reads version ", records::FORMAT_VERSION);
  }
  const MutableBytes box = bytes.subspan(is_object ? kFrameOffset : 0);
  const std::string covered = header() + name;
  if (!is_object ||
      ::crypto_aead_xchacha20poly1305_ietf_decrypt(box.data(), nullptr, nullptr, box.data(), box.size(),
                                                   bytes_of(std::string_view(covered)).data(), covered.size(),
                                                   &bytes[kHeaderBytes], bytes_.data()) != 0) {
    fail(ErrorCode::CORRUPT, "the bucket's object ", name,
         name == kMarkerName ? " was made with another key than the one in bucket.key_file, or is damaged"
                             : " is damaged, or is not the one that belongs there");
  }
  return decompress(box.first(box.size() - kTagBytes));
}

}  // namespace ramet::storage
