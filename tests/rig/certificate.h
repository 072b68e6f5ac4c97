// Makes a TLS certificate for a test.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

// A self-signed one, for localhost.
inline void make_certificate(const fs::path& certificate, const fs::path& key) {
  const Result made =
      Background({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost",
                  "-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate})
          .wait();
  if (made.code != 0) {
    fail(ErrorCode::INTERNAL, "openssl has failed: ", made.err);
  }
}

// For all the names just below a domain. Some clients refuse a server's certificate that says it is an
// authority.
inline void make_wildcard_certificate(const std::string& domain, const fs::path& certificate,
                                      const fs::path& key) {
  output_of({"openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=" + domain, "-addext",
             "subjectAltName=DNS:*." + domain, "-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out",
             certificate});
}

}  // namespace ramet::testing
