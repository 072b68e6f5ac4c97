#include "ramet/actors/rules/git_remote.h"

#include <kj/compat/url.h>
#include <kj/encoding.h>

#include <algorithm>
#include <charconv>

#include "ramet/schema/error.h"
#include "ramet/schema/message.h"

namespace ramet {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorCode::INVALID_ARGUMENT,
       "a URL must be like https://host/path, or with http, and have no query; it, a user name and a "
       "password may each have ",
       api::MAX_URL_BYTES, " bytes");
}

// Where the port's colon is, or else the end.
size_t end_of_host(std::string_view authority) {
  return std::min(authority.size(),
                  authority.find(':', authority.starts_with('[') ? authority.find(']') : 0));
}

}  // namespace

Remote Remote::parse(api::Remote::Reader remote) {
  const auto text = remote.getUrl();
  if (std::max({text.size(), remote.getUsername().size(), remote.getPassword().size()}) >
          api::MAX_URL_BYTES ||
      view(text).find_first_of(std::string_view("?#\0", 3)) != std::string_view::npos) {
    refuse();
  }
  kj::Url url = kj::Url::tryParse(text).orDefault(kj::Url());
  Remote parsed{url.scheme.cStr(), url.host.cStr(), "", remote.getUsername(), remote.getPassword()};
  if ((parsed.scheme != "http" && !parsed.is_secure()) || parsed.host().empty() || parsed.port() == 0) {
    refuse();
  }
  url.hasTrailingSlash = false;
  parsed.path = url.path.empty() ? "" : url.toString(kj::Url::HTTP_REQUEST).cStr();
  KJ_IF_MAYBE (user, url.userInfo) {
    parsed.username = parsed.username.empty() ? user->username.cStr() : parsed.username;
    parsed.password =
        parsed.password.empty() ? kj::mv(user->password).orDefault(kj::String()).cStr() : parsed.password;
  }
  return parsed;
}

std::string Remote::host() const {
  const std::string name = authority.substr(0, end_of_host(authority));
  return name.starts_with('[') && name.ends_with(']') ? name.substr(1, name.size() - 2) : name;
}

uint16_t Remote::port() const {
  const std::string_view rest = std::string_view(authority).substr(end_of_host(authority));
  if (rest.empty()) {
    return is_secure() ? 443 : 80;
  }
  uint16_t number = 0;
  return std::from_chars(rest.begin() + 1, rest.end(), number).ptr == rest.end() ? number : 0;
}

std::string Remote::authorization() const {
  if (username.empty() && password.empty()) {
    return "";
  }
  // Servers that take a token for the password want some name, and heed none.
  const std::string pair = concat(username.empty() ? "git" : username, ":", password);
  return concat("Basic ", kj::encodeBase64(data_of(bytes_of(std::string_view(pair)))).cStr());
}

}  // namespace ramet
