// The host names under which the gateway shows previews and repositories.
#pragma once

#include <optional>

#include "ramet/schema/id.h"
#include "ramet/schema/network/address.h"

namespace ramet {

constexpr std::string_view kTokenParameter = "ramet_token";  // And the cookie's name.

struct PreviewTarget {
  VmId vm;
  uint16_t port;
};

// What the gateway tells a guest's server about a request.
struct ProxySettings {
  bool keeps_host = false;
  std::vector<IpRange> trusted_proxies;
};

// The gateway as its users see it. A preview's host name is PORT-VM.DOMAIN, and the git server's git.DOMAIN.
class PreviewSite {
 public:
  // "https://preview.example.com", or with a port. Throws `invalidArgument`.
  static PreviewSite parse(const std::string& url);

  [[nodiscard]] std::string url() const { return scheme() + "://" + authority(); }
  [[nodiscard]] std::string authority() const { return domain_ + port_; }
  [[nodiscard]] bool is_secure() const { return secure_; }

  // Browsers trust the names below localhost as they do HTTPS, and so do dev servers.
  [[nodiscard]] bool is_local() const { return domain_ == "localhost" || domain_.ends_with(".localhost"); }

  [[nodiscard]] std::string scheme() const { return secure_ ? "https" : "http"; }
  [[nodiscard]] std::string origin_of(const PreviewTarget& target) const;
  [[nodiscard]] std::string git_origin() const { return scheme() + "://git." + domain_ + port_; }

  // From a Host header, in any letter case and with any port.
  [[nodiscard]] bool is_git(std::string_view host) const;
  [[nodiscard]] bool is_own(std::string_view host) const;  // DOMAIN or api.DOMAIN, where E2B's API is.
  [[nodiscard]] std::optional<PreviewTarget> target_of(std::string_view host) const;

 private:
  bool secure_ = false;
  std::string domain_;
  std::string port_;  // With its colon, or empty.
};

}  // namespace ramet
