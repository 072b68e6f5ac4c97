// The rules for a VM's grants, which let it use repositories and HTTP services.
#pragma once

#include <map>

#include "ramet/actors/rules/git_remote.h"
#include "ramet/storage/catalog/catalog_reader.h"
#include "ramet/storage/catalog/vault.h"

namespace ramet {

// A grant as a VM's record has it. Throws unless the tenant has this repository, or the URL is sound.
Message<records::Grant> resolve_grant(const storage::CatalogReader& catalog, std::string_view tenant,
                                      api::Grant::Reader grant);

// Of a grant for an outside repository.
Remote remote_of(records::Grant::Reader grant, const storage::Vault& vault);

// Where a guest reaches its node. A service's name follows the path, which no repository's begins with.
std::string guest_origin();
constexpr std::string_view kServicePath = "/service/";

// The repositories and services that one VM may use.
class Grants {
 public:
  Grants(const storage::CatalogReader& catalog, records::Vm::Reader vm);

  // The first replaces any grant for the same repository. The second leaves one that allows more.
  void give(api::Grant::Reader grant);
  void widen(api::Grant::Reader grant);
  void revoke(api::RepositorySource::Reader source);

  void give(api::ServiceGrant::Reader grant);
  void revoke_service(capnp::Text::Reader name);

  void write_to(records::Vm::Builder vm) const;

 private:
  void put(const Message<records::Grant>& grant);

  const storage::CatalogReader& catalog_;
  std::string tenant_;
  std::map<std::string, Message<records::Grant>> grants_;  // By their URLs in the guest.
};

}  // namespace ramet
