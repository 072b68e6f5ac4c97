#include "ramet/vmm/guest/host_key.h"

#include <arpa/inet.h>
#include <kj/encoding.h>
#include <sodium/crypto_sign_ed25519.h>

#include <array>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/message.h"

// The layout is that of OpenSSH's PROTOCOL.key, without a cipher or a comment.
namespace ramet::guest {
namespace {

constexpr std::string_view kType = "ssh-ed25519";
constexpr size_t kBlockBytes = 8;

std::string number(uint32_t value) {
  const uint32_t big_endian = htonl(value);
  return std::string(view(object_bytes(big_endian)));
}

std::string field(std::string_view content) {
  return number(content.size()).append(content);
}

std::string base64(std::string_view bytes, bool break_lines) {
  return kj::encodeBase64(data_of(bytes_of(bytes)), break_lines).cStr();
}

}  // namespace

HostKey HostKey::generate() {
  std::array<uint8_t, crypto_sign_ed25519_SEEDBYTES> seed{};
  std::array<uint8_t, crypto_sign_ed25519_PUBLICKEYBYTES> public_key{};
  std::array<uint8_t, crypto_sign_ed25519_SECRETKEYBYTES> secret_key{};
  fill_random(seed);
  ::crypto_sign_ed25519_seed_keypair(public_key.data(), secret_key.data(), seed.data());

  const std::string open = field(kType) + field(view(Bytes(public_key)));
  // The two equal numbers would show a wrong passphrase.
  std::string secret = number(0) + number(0) + open + field(view(Bytes(secret_key))) + field("");
  for (char padding = 1; secret.size() % kBlockBytes != 0; ++padding) {
    secret += padding;
  }
  const std::string whole = std::string("openssh-key-v1") + '\0' + field("none") + field("none") + field("") +
                            number(1) + field(open) + field(secret);
  constexpr const char* kLabel = "OPENSSH PRIVATE KEY-----\n";
  return {concat("-----BEGIN ", kLabel, base64(whole, true), "-----END ", kLabel),
          concat(kType, " ", base64(open, false), "\n")};
}

}  // namespace ramet::guest
