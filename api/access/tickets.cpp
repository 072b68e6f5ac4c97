#include "ramet/api/access/tickets.h"

#include "ramet/api/access/digest.h"
#include "ramet/schema/error.h"

namespace ramet {

std::optional<Ticket> Ticket::verify(std::string_view secret, const std::string& key) {
  std::string_view rest = secret;
  const std::string_view prefix = take_field(rest, '_');
  const std::string_view vm = take_field(rest, '_');
  const std::string_view token = take_field(rest, '_');
  if (prefix != kPrefix || !is_id(VmKind::kPrefix, vm) || !is_id(TokenKind::kPrefix, token)) {
    return std::nullopt;
  }
  const Ticket claimed{VmId(vm), TokenId(token)};
  return is_same_secret(claimed.secret(key), secret) ? std::optional(claimed) : std::nullopt;
}

std::string Ticket::secret(const std::string& key) const {
  const std::string claim = concat(kPrefix, "_", vm, "_", token, "_");
  return claim + hmac_hex(key, claim);
}

}  // namespace ramet
