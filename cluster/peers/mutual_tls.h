// Connections on which both ends have shown a certificate of the cluster's authority.
#pragma once

#include "ramet/cluster/peers/cluster_settings.h"

namespace ramet {

class MutualTls {
 public:
  using Stream = kj::Own<kj::AsyncIoStream>;

  MutualTls(kj::AsyncIoContext& io, const ClusterSettings& settings);

  // To HOST:PORT.
  kj::Promise<Stream> dial(std::string address);
  kj::Promise<Stream> accept(Stream plain) { return context_->wrapServer(kj::mv(plain)); }

 private:
  kj::Network& network_;
  std::string outer_loopback_;
  kj::Own<kj::TlsContext> context_;
};

}  // namespace ramet
