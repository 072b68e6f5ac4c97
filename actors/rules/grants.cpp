#include "ramet/actors/rules/grants.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "ramet/actors/rules/traits.h"
#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/error.h"

namespace ramet {
namespace {

// The same with and without ".git", as servers have it.
std::string guest_url_of(const Remote& remote) {
  return concat(guest_origin(), "/", remote.scheme, "/", remote.authority, remote.path,
                remote.path.ends_with(".git") ? "" : ".git");
}

std::string guest_url_of(capnp::Text::Reader hosted_name) {
  return concat(guest_origin(), "/", view(hosted_name), ".git");
}

std::string guest_url_of_service(std::string_view name) {
  return concat(guest_origin(), kServicePath, name);
}

void require_valid_header(std::string_view name) {
  const auto is_allowed = [](unsigned char letter) {
    return (letter < 0x80 && std::isalnum(letter) != 0) || letter == '-' || letter == '_';
  };
  constexpr std::array<std::string_view, 5> kOwn = {"host", "connection", "content-length",
                                                    "transfer-encoding", "upgrade"};
  if (name.size() > api::MAX_NAME_BYTES || !std::ranges::all_of(name, is_allowed) ||
      std::ranges::count(kOwn, boost::to_lower_copy(std::string(name))) > 0) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "a key's header must be a name such as x-api-key, with no colon and no value");
  }
}

// The message doesn't repeat the key.
void require_valid_service_key(std::string_view key) {
  constexpr size_t kMaxKeyBytes = 8192;
  if (key.empty() || key.size() > kMaxKeyBytes || key.front() == ' ' || key.back() == ' ' ||
      !std::ranges::all_of(key, [](char letter) { return letter >= ' ' && letter <= '~'; })) {
    fail(ErrorCode::INVALID_ARGUMENT, "a service's key must have from 1 to ", kMaxKeyBytes,
         " ASCII characters, with no space at either end, and no line break, carriage return or byte order "
         "mark");
  }
}

Message<records::Grant> resolve_service_grant(api::ServiceGrant::Reader grant) {
  require_valid_grant_name(grant.getName());
  require_valid_header(view(grant.getHeader()));
  require_valid_service_key(view(grant.getKey()));
  const Remote remote =
      Remote::parse(*Message<api::Remote>::build([&](auto root) { root.setUrl(grant.getUrl()); }));
  if (!remote.authorization().empty()) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "a service's URL can't have a user name or a password; give a key instead");
  }
  const bool is_bearer = grant.getHeader().size() == 0;
  return Message<records::Grant>::build([&](auto root) {
    auto info = root.initInfo();
    info.setService(remote.url());
    info.setAccess(api::Access::WRITE);
    info.setGuestUrl(guest_url_of_service(view(grant.getName())));
    root.setUsername(is_bearer ? "Authorization" : grant.getHeader());
    root.setPassword(concat(is_bearer ? "Bearer " : "", view(grant.getKey())));
  });
}

}  // namespace

std::string guest_origin() {
  return concat("http://127.0.0.1:", agent::CALLER_PORT);
}

Message<records::Grant> resolve_grant(const storage::CatalogReader& catalog, std::string_view tenant,
                                      api::Grant::Reader grant) {
  const auto source = grant.getSource();
  if (grant.getAccess() > api::Access::REWRITE || !(source.isHosted() || source.isOutside())) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node doesn't know that kind of grant");
  }
  return Message<records::Grant>::build([&](auto root) {
    auto info = root.initInfo();
    info.setAccess(grant.getAccess());
    if (source.isHosted()) {
      const storage::RepositoryRecord repository = catalog.repository(tenant, view(source.getHosted()));
      info.setHosted(repository->getInfo().getId());
      info.setGuestUrl(guest_url_of(repository->getInfo().getName()));
      return;
    }
    const Remote remote = Remote::parse(source.getOutside());
    info.setOutside(remote.url());
    info.setGuestUrl(guest_url_of(remote));
    root.setUsername(remote.username);
    root.setPassword(remote.password);
  });
}

Remote remote_of(records::Grant::Reader grant, const storage::Vault& vault) {
  return Remote::parse(*Message<api::Remote>::build([&](auto root) {
    root.setUrl(grant.getInfo().getOutside());
    root.setUsername(grant.getUsername());
    root.setPassword(vault.password_of(grant));
  }));
}

Grants::Grants(const storage::CatalogReader& catalog, records::Vm::Reader vm)
    : catalog_(catalog), tenant_(vm.getTenant()) {
  for (const auto grant : vm.getGrants()) {
    put(Message<records::Grant>(grant));
  }
}

void Grants::give(api::Grant::Reader grant) {
  put(resolve_grant(catalog_, tenant_, grant));
}

void Grants::widen(api::Grant::Reader grant) {
  const auto resolved = resolve_grant(catalog_, tenant_, grant);
  const auto held = grants_.find(resolved->getInfo().getGuestUrl());
  if (held == grants_.end() || held->second->getInfo().getAccess() < grant.getAccess()) {
    put(resolved);
  }
}

void Grants::revoke(api::RepositorySource::Reader source) {
  if (!source.isHosted()) {
    if (const Remote remote = Remote::parse(source.getOutside()); grants_.erase(guest_url_of(remote)) == 0) {
      fail(ErrorCode::NOT_FOUND, "the VM has no grant for ", remote.url(), ", spelt so");
    }
    return;
  }
  // The repository may be gone.
  const size_t revoked = std::erase_if(grants_, [&](const auto& entry) {
    const auto info = entry.second->getInfo();
    return info.isHosted() &&
           (info.getHosted() == source.getHosted() || entry.first == guest_url_of(source.getHosted()));
  });
  // A misspelt name must not pass for a revocation.
  if (revoked == 0) {
    std::ignore = catalog_.repository(tenant_, view(source.getHosted()));
  }
}

void Grants::give(api::ServiceGrant::Reader grant) {
  put(resolve_service_grant(grant));
}

void Grants::revoke_service(capnp::Text::Reader name) {
  if (grants_.erase(guest_url_of_service(view(name))) == 0) {
    fail(ErrorCode::NOT_FOUND, "the VM has no grant for a service '", printable(view(name)), "'");
  }
}

void Grants::write_to(records::Vm::Builder vm) const {
  auto list = vm.initGrants(grants_.size());
  unsigned index = 0;
  for (const auto& entry : grants_) {
    list.setWithCaveats(index++, *entry.second);
  }
}

void Grants::put(const Message<records::Grant>& grant) {
  grants_[grant->getInfo().getGuestUrl()] = grant;
  if (grants_.size() > api::MAX_GRANTS) {
    fail(ErrorCode::INVALID_ARGUMENT, "a VM may have up to ", api::MAX_GRANTS, " grants");
  }
}

}  // namespace ramet
