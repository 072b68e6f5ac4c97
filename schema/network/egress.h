// Parses and applies egress policies.
#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/network/address.h"

namespace ramet {

// What a VM's own egress policy allows, whatever its node says.
class EgressRules {
 public:
  // Throws `invalidArgument`, and names the rule that is wrong.
  explicit EgressRules(api::Egress::Reader egress);

  [[nodiscard]] bool resolves_all_names() const { return open_; }
  [[nodiscard]] bool allows(const IpAddress& address) const;
  // Whether a rule names it, and so allows the addresses that it has.
  [[nodiscard]] bool allows_name(std::string_view name) const;

 private:
  bool open_;  // But for the exceptions.
  std::vector<IpRange> exceptions_;
  std::vector<IpRange> ranges_;
  std::vector<std::string> names_;  // "*.example.com" is kept as ".example.com".
};

// From "open", "none" or rules, as a command line or a configuration has them. Throws `invalidArgument`.
Message<api::Egress> parse_egress(const std::vector<std::string>& words);
std::vector<std::string> to_words(api::Egress::Reader egress);

}  // namespace ramet
