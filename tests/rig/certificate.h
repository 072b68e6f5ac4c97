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

}  // namespace ramet::testing
