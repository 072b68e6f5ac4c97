#include "ramet/api/gateway/preview_address.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <charconv>
#include <regex>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

std::string name_in(std::string_view host) {
  return boost::to_lower_copy(std::string(host.substr(0, host.find(':'))));
}

}  // namespace

PreviewSite PreviewSite::parse(const std::string& url) {
  constexpr size_t kMaxBytes = 240;
  static const std::regex form(R"(http(s?)://((?:[a-z0-9-]+\.)*[a-z][a-z0-9-]*)(:[0-9]{1,5})?/?)");
  const std::string lower = boost::to_lower_copy(url);
  std::smatch parts;
  if (url.size() > kMaxBytes || !std::regex_match(lower, parts, form)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(url),
         "' is not a URL with a domain name and no path, such as https://preview.example.com");
  }
  PreviewSite site;
  site.secure_ = parts.length(1) > 0;
  site.domain_ = parts[2];
  site.port_ = parts[3] == (site.secure_ ? ":443" : ":80") ? "" : parts.str(3);
  return site;
}

std::string PreviewSite::origin_of(const PreviewTarget& target) const {
  return concat(scheme(), "://", target.port, "-", target.vm, ".", domain_, port_);
}

bool PreviewSite::is_git(std::string_view host) const {
  return name_in(host) == "git." + domain_;
}

bool PreviewSite::is_own(std::string_view host) const {
  return name_in(host) == domain_ || name_in(host) == "api." + domain_;
}

std::optional<PreviewTarget> PreviewSite::target_of(std::string_view host) const {
  const std::string name = name_in(host);
  const size_t dash = name.find('-');
  const size_t dot = name.find('.');
  if (dot == std::string::npos || dash > dot || name.substr(dot + 1) != domain_) {
    return std::nullopt;
  }
  uint16_t port = 0;
  std::from_chars(name.data(), name.data() + dash, port);
  const std::string vm = name.substr(dash + 1, dot - dash - 1);
  if (port == 0 || std::to_string(port) != name.substr(0, dash) || !is_id(VmKind::kPrefix, vm)) {
    return std::nullopt;
  }
  return PreviewTarget{VmId(vm), port};
}

}  // namespace ramet
