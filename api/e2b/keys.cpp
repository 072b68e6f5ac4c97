#include "ramet/api/e2b/keys.h"

#include "ramet/api/access/digest.h"
#include "ramet/schema/error.h"

namespace ramet::e2b {
namespace {

constexpr std::string_view kKeyPrefix = "e2b_";

}  // namespace

std::string key_for(std::string_view secret) {
  return concat(kKeyPrefix, kj::encodeHex(data_of(bytes_of(secret))).cStr());
}

std::string secret_in(const std::string& key) {
  if (!key.starts_with(kKeyPrefix)) {
    return key;
  }
  const auto decoded =
      kj::decodeHex(kj::arrayPtr(key.data() + kKeyPrefix.size(), key.size() - kKeyPrefix.size()));
  const std::string secret(decoded.begin(), decoded.end());
  return decoded.hadErrors || secret.empty() || printable(secret) != secret ? key : secret;
}

std::string traffic_token_for(std::string_view ticket, std::string_view token_id) {
  return concat(token_id, "_", hmac_hex(ticket, "traffic"));
}

std::string token_id_in(std::string_view traffic_token) {
  return std::string(take_field(traffic_token, '_'));
}

std::string SignedFile::signature(std::string_view ticket) const {
  const Digest digest =
      sha256(concat(path, ":", operation, ":", user, ":", ticket, expiry.empty() ? "" : ":", expiry));
  const std::string encoded = kj::encodeBase64(data_of(digest)).cStr();
  return "v1_" + encoded.substr(0, encoded.find('='));
}

}  // namespace ramet::e2b
