// The hashes by which tokens and cached steps are known, and previews are signed.
#pragma once

#include <kj/encoding.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>

#include "ramet/schema/message.h"

namespace ramet {

using Digest = std::array<uint8_t, SHA256_DIGEST_LENGTH>;

inline Digest sha256(std::string_view text) {
  Digest digest{};
  ::SHA256(bytes_of(text).data(), text.size(), digest.data());
  return digest;
}

inline std::string sha256_hex(std::string_view text) {
  return kj::encodeHex(data_of(sha256(text))).cStr();
}

// The first 128 bits of an HMAC.
inline std::string hmac_hex(std::string_view key, std::string_view text) {
  Digest digest{};
  ::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(text).data(), text.size(),
         digest.data(), nullptr);
  return kj::encodeHex(kj::arrayPtr(digest.data(), digest.size() / 2)).cStr();
}

// Its time doesn't tell where they differ.
inline bool is_same_secret(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

}  // namespace ramet
