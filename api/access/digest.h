// The hash by which tokens and cached steps are known.
#pragma once

#include <kj/encoding.h>
#include <openssl/sha.h>

#include <array>

#include "ramet/schema/message.h"

namespace ramet {

inline std::string sha256_hex(std::string_view text) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(bytes_of(text).data(), text.size(), digest.data());
  return kj::encodeHex(data_of(digest)).cStr();
}

}  // namespace ramet
