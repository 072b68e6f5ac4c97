// Connects to a node's API and logs in.
#pragma once

#include <kj/compat/tls.h>

#include <functional>

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

// A variable's value, or empty.
std::string environment(const char* name);

// The same, for one that the user has named. Throws if it is empty.
std::string required_environment(const std::string& name);

// Where a node is, and who calls it.
struct Target {
  fs::path home;
  std::string address{};  // HOST:PORT. If set, `home` is not used.
  std::string token{};
  fs::path ca_file{};    // Instead of the system's authorities.
  std::string tenant{};  // Instead of the token's own, which only an administrator may ask for.

  // From RAMET_HOME, RAMET_ADDRESS, RAMET_TOKEN, RAMET_CA_FILE and RAMET_TENANT.
  static Target from_environment();
};

// A logged-in connection to a node's public API.
class Client {
 public:
  Client(kj::AsyncIoContext& io, const Target& target);

  api::Tenant::Client& tenant() { return tenant_; }

  // These are pipelined: a failure shows in the first call on them.
  api::Vm::Client vm(const std::string& id);
  api::Snapshot::Client snapshot(const std::string& id_or_name);
  api::Repository::Client repository(const std::string& id_or_name);
  api::Node::Client node();
  api::Admin::Client admin();

  template <typename Request>
  auto call(Request&& request) {
    return request.send().wait(io_.waitScope);
  }

  kj::AsyncIoContext& io() { return io_; }

 private:
  kj::Own<kj::AsyncIoStream> connect_remote(const Target& target);

  kj::AsyncIoContext& io_;
  kj::Own<kj::TlsContext> tls_;
  kj::Own<Connection> connection_;
  api::Tenant::Client login_ = nullptr;
  api::Tenant::Client tenant_ = nullptr;  // The same, unless it acts as the target's tenant.
};

// For a link that logs in anew whenever it must. The pointer owns the connection.
std::function<std::shared_ptr<api::Tenant::Client>(kj::AsyncIoContext&)> dialling(Target target);

}  // namespace ramet
