// The operator's key, with which each object is compressed, encrypted and tied to its name:
//
//   "RAMETOBJ" | version, 4 bytes | nonce, 24 bytes | a zstd frame under XChaCha20-Poly1305 | tag, 16 bytes
//
// The tag also covers the first two fields, and the object's name.
#pragma once

#include <array>

#include "ramet/storage/layers/file.h"

namespace ramet::storage {

class Key {
 public:
  // Makes a new key in this file, unless it exists. Returns whether it has.
  static bool create(const fs::path& file);
  static std::string advice_on(const fs::path& new_file);

  // The file has 64 hexadecimal digits.
  static Key read(const fs::path& file);

  [[nodiscard]] std::string seal(const std::string& name, Bytes content) const;

  // Throws `corrupt` with the name, and `incompatible` for a later format.
  [[nodiscard]] std::string open(const std::string& name, std::string object) const;

 private:
  std::array<uint8_t, 32> bytes_{};
};

std::string compress(Bytes bytes);
std::string decompress(Bytes frame);

}  // namespace ramet::storage
