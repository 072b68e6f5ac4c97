#include "ramet/cluster/peers/mutual_tls.h"

#include "ramet/api/rpc/keypair.h"
#include "ramet/schema/error.h"

namespace ramet {

MutualTls::MutualTls(kj::AsyncIoContext& io, const ClusterSettings& settings)
    : network_(io.provider->getNetwork()), outer_loopback_(settings.outer_loopback) {
  const std::string authority = read_file(settings.certificates / kAuthorityFile);
  const std::string certificate = read_file(settings.certificates / kCertificateFile);
  const std::string key = read_file(settings.certificates / kKeyFile);
  try {
    const kj::TlsCertificate trusted{kj::StringPtr(authority.c_str())};
    const kj::TlsKeypair keypair = parse_keypair(certificate, key);
    kj::TlsContext::Options options;
    options.useSystemTrustStore = false;
    options.trustedCertificates = kj::arrayPtr(&trusted, 1);
    options.verifyClients = true;
    options.defaultKeypair = keypair;
    context_ = kj::heap<kj::TlsContext>(kj::mv(options));
  } catch (...) {
    fail(ErrorCode::INVALID_ARGUMENT, "cannot use the files in ", settings.certificates,
         ", which `ramet certify` makes: ", printable(current_failure().message));
  }
}

kj::Promise<MutualTls::Stream> MutualTls::dial(std::string address) {
  if (!outer_loopback_.empty() && (address.starts_with("127.0.0.1:") || address.starts_with("localhost:"))) {
    address.replace(0, address.find(':'), outer_loopback_);
  }
  return network_.parseAddress(address.c_str())
      .then([](kj::Own<kj::NetworkAddress> parsed) { return parsed->connect().attach(kj::mv(parsed)); })
      .then([this](Stream plain) { return context_->wrapClient(kj::mv(plain), kClusterName); });
}

}  // namespace ramet
