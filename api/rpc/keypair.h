// Reads a TLS certificate with its private key.
#pragma once

#include <kj/compat/tls.h>

#include <string>

namespace ramet {

// Both are in PEM form. Throws if either is not, or if the key is another certificate's.
kj::TlsKeypair parse_keypair(const std::string& certificate, const std::string& key);

}  // namespace ramet
