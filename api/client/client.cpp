#include "ramet/api/client/client.h"

#include "ramet/schema/error.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

constexpr auto kConnectDeadline = 15 * kj::SECONDS;

fs::path default_home() {
  if (const std::string state = environment("XDG_STATE_HOME"); !state.empty()) {
    return fs::path(state) / "ramet";
  }
  if (const std::string home = environment("HOME"); !home.empty()) {
    return fs::path(home) / ".local/state/ramet";
  }
  fail(ErrorCode::INVALID_ARGUMENT, "set RAMET_HOME or HOME, to say where the node keeps its state");
}

// KJ gives only OpenSSL's words for a certificate that it refuses.
bool blames_authority(std::string_view cause) {
  return cause.find("signed certificate") != std::string_view::npos ||
         cause.find("issuer") != std::string_view::npos;
}

// A token that belongs to this tenant already stays what it is.
api::Tenant::Client act_as(api::Tenant::Client login, const std::string& name) {
  return login.infoRequest().send().then([login, name](auto&& info) mutable -> api::Tenant::Client {
    if (view(info.getTenant().getName()) == name && !info.getToken().getScope().isAdmin()) {
      return login;
    }
    auto request = login.getAdminRequest().send().getAdmin().actAsRequest();
    request.setName(name);
    return request.send().getTenant();
  });
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string required_environment(const std::string& name) {
  std::string value = environment(name.c_str());
  if (value.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the environment variable '", printable(name),
         "' is not set, or empty");
  }
  return value;
}

Target Target::from_environment() {
  Target target{environment("RAMET_HOME"), environment("RAMET_ADDRESS"), "", environment("RAMET_CA_FILE"),
                environment("RAMET_TENANT")};
  target.home = fs::absolute(target.home.empty() ? default_home() : target.home);
  // A token that was read from a file may have kept its line ending.
  std::istringstream(environment("RAMET_TOKEN")) >> target.token;
  return target;
}

Client::Client(kj::AsyncIoContext& io, const Target& target) : io_(io) {
  if (!target.address.empty()) {
    connection_ = Connection::plain(connect_remote(target), nullptr);
  } else if (File socket = connect_to(target.home / "ramet.sock")) {
    connection_ = Connection::plain(wrap_socket(*io.lowLevelProvider, std::move(socket)), nullptr);
  } else {
    fail(ErrorCode::UNAVAILABLE, "no node runs in ", target.home.string(),
         "; start one with `ramet up`, or name another with RAMET_HOME or RAMET_ADDRESS");
  }
  auto login = connection_->peer<api::Gateway>().loginRequest();
  // With its length: cut at a zero byte, a token could become none, which is the administrator's.
  login.setToken(capnp::Text::Reader(target.token.c_str(), target.token.size()));
  login_ = login.send().getTenant();
  tenant_ = target.tenant.empty() ? login_ : act_as(login_, target.tenant);
}

kj::Own<kj::AsyncIoStream> Client::connect_remote(const Target& target) {
  const std::string authority = target.ca_file.empty() ? "" : read_file(target.ca_file);
  try {
    kj::TlsContext::Options options;
    kj::Vector<kj::TlsCertificate> trusted;
    if (!target.ca_file.empty()) {
      trusted.add(kj::StringPtr(authority.c_str()));
      options.useSystemTrustStore = false;
      options.trustedCertificates = trusted.asPtr();
    }
    tls_ = kj::heap<kj::TlsContext>(kj::mv(options));
    auto network = tls_->wrapNetwork(io_.provider->getNetwork());
    auto connected =
        network->parseAddress(target.address.c_str()).then([](kj::Own<kj::NetworkAddress> address) {
          return address->connect().attach(kj::mv(address));
        });
    return io_.provider->getTimer().timeoutAfter(kConnectDeadline, kj::mv(connected)).wait(io_.waitScope);
  } catch (...) {
    const std::string cause = current_failure().message;
    fail(ErrorCode::UNAVAILABLE, "cannot connect to ", printable(target.address), ": ", cause,
         target.ca_file.empty() && blames_authority(cause)
             ? " (for an authority of your own, set RAMET_CA_FILE)"
             : "");
  }
}

api::Vm::Client Client::vm(const std::string& id) {
  auto request = tenant_.getVmRequest();
  request.setId(id);
  return request.send().getVm();
}

api::Snapshot::Client Client::snapshot(const std::string& id_or_name) {
  auto request = tenant_.getSnapshotRequest();
  request.setIdOrName(id_or_name);
  return request.send().getSnapshot();
}

api::Repository::Client Client::repository(const std::string& id_or_name) {
  auto request = tenant_.getRepositoryRequest();
  request.setIdOrName(id_or_name);
  return request.send().getRepository();
}

api::Node::Client Client::node() {
  return login_.getNodeRequest().send().getNode();
}

api::Admin::Client Client::admin() {
  return login_.getAdminRequest().send().getAdmin();
}

std::function<std::shared_ptr<api::Tenant::Client>(kj::AsyncIoContext&)> dialling(Target target) {
  return [target = std::move(target)](kj::AsyncIoContext& io) {
    const auto client = std::make_shared<Client>(io, target);
    return std::shared_ptr<api::Tenant::Client>(client, &client->tenant());
  };
}

}  // namespace ramet
