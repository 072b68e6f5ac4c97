// A ticket is a secret that logs in like a token for one VM. Nothing is stored for it: it names the VM and a
// real token, with which it ends, and has an HMAC of both. So the gateway can work it out again, which E2B's
// signed URLs need.
#pragma once

#include <optional>

#include "ramet/schema/id.h"

namespace ramet {

struct Ticket {
  static constexpr std::string_view kPrefix = "ticket";

  // Nothing unless `secret` was made with this key.
  static std::optional<Ticket> verify(std::string_view secret, const std::string& key);

  [[nodiscard]] std::string secret(const std::string& key) const;

  VmId vm;
  TokenId token;
};

}  // namespace ramet
