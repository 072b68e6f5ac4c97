// How Ramet's secrets are spelt in E2B's API.
//
// An API key is a token. A sandbox's access token is a ticket (api/access/tickets.h), and its traffic token
// and the signatures of its URLs are hashes of that.
#pragma once

#include <string>
#include <string_view>

namespace ramet::e2b {

// Some SDKs take only "e2b_" and hexadecimal digits for a key.
std::string key_for(std::string_view secret);

// The way back. Any other key is taken as it is.
std::string secret_in(const std::string& key);

// It opens the sandbox's ports, and nothing else. It names the token with which it ends.
std::string traffic_token_for(std::string_view ticket, std::string_view token_id);
std::string token_id_in(std::string_view traffic_token);

struct SignedFile {
  std::string path;
  std::string operation;  // "read" or "write".
  std::string user;
  std::string expiry;  // In Unix seconds, or empty.

  // As E2B's SDKs compute it.
  [[nodiscard]] std::string signature(std::string_view ticket) const;
};

}  // namespace ramet::e2b
