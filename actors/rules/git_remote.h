// Parses the address of a git repository on another server.
#pragma once

#include <string>

#include "ramet/schema/git.capnp.h"

namespace ramet {

// A repository on another server.
struct Remote {
  std::string scheme;
  std::string authority;  // The host, and any port.
  std::string path;       // Encoded, and with no slash at its end.
  std::string username;
  std::string password;

  // Throws `invalidArgument`, and doesn't repeat the URL, which may hold a password.
  static Remote parse(api::Remote::Reader remote);

  [[nodiscard]] std::string url() const { return scheme + "://" + authority + path; }
  [[nodiscard]] bool is_secure() const { return scheme == "https"; }

  // An IPv6 address has no brackets.
  [[nodiscard]] std::string host() const;
  [[nodiscard]] uint16_t port() const;

  // The value of that header, or empty.
  [[nodiscard]] std::string authorization() const;
};

}  // namespace ramet
