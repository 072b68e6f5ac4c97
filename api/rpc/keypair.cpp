#include "ramet/api/rpc/keypair.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <memory>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> reader_of(const std::string& text) {
  return {BIO_new_mem_buf(text.c_str(), -1), BIO_vfree};
}

}  // namespace

kj::TlsKeypair parse_keypair(const std::string& certificate, const std::string& key) {
  kj::TlsKeypair keypair{kj::TlsPrivateKey(kj::StringPtr(key.c_str())),
                         kj::TlsCertificate(kj::StringPtr(certificate.c_str()))};
  // KJ takes any two, and then fails every handshake.
  const Owned<X509> leaf(PEM_read_bio_X509_AUX(reader_of(certificate).get(), nullptr, nullptr, nullptr),
                         X509_free);
  const Owned<EVP_PKEY> secret(PEM_read_bio_PrivateKey(reader_of(key).get(), nullptr, nullptr, nullptr),
                               EVP_PKEY_free);
  if (!leaf || !secret || X509_check_private_key(leaf.get(), secret.get()) != 1) {
    ERR_clear_error();
    fail(ErrorCode::INVALID_ARGUMENT, "the key is not that of the certificate");
  }
  return keypair;
}

}  // namespace ramet
