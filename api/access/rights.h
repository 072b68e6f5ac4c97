// What a login may see and do.
#pragma once

#include "ramet/storage/catalog/catalog_reader.h"

namespace ramet {

class Rights {
 public:
  // Those of the node's own token.
  Rights();
  explicit Rights(api::TokenInfo::Reader token);

  // For an administrator.
  [[nodiscard]] Rights acting_as(std::string tenant) const;

  [[nodiscard]] api::TokenInfo::Reader token() const { return *token_; }
  [[nodiscard]] bool is_admin() const { return token_->getScope().isAdmin() && !acts_as_tenant_; }

  // Whose things it makes, and whose it lists: an administrator lists all, which is the empty name.
  [[nodiscard]] const std::string& tenant() const { return tenant_; }
  [[nodiscard]] std::string visible_tenant() const { return is_admin() ? "" : tenant_; }

  void require_admin() const;
  // Why the token's scope doesn't cover a method. Empty if it does.
  [[nodiscard]] std::string_view refusal_of(uint64_t interface_id, uint16_t method_id) const;

  // These throw `notFound` for what is another tenant's, or beyond the scope.
  [[nodiscard]] VmId vm_in_scope(const storage::CatalogReader& catalog, std::string_view id_or_name) const;
  [[nodiscard]] storage::VmRecord vm(const storage::CatalogReader& catalog, std::string_view id) const;
  [[nodiscard]] storage::SnapshotInfo snapshot(const storage::CatalogReader& catalog,
                                               std::string_view id_or_name) const;
  [[nodiscard]] storage::RepositoryRecord repository(const storage::CatalogReader& catalog,
                                                     std::string_view id_or_name) const;

  [[nodiscard]] bool sees(api::TokenInfo::Reader other) const;

  // Whom a new token with this scope would belong to, with a name in the scope replaced by its id.
  [[nodiscard]] Message<api::TokenInfo> delegate(const storage::CatalogReader& catalog,
                                                 api::Scope::Reader scope) const;

 private:
  Message<api::TokenInfo> token_;
  std::string tenant_;
  bool acts_as_tenant_ = false;
};

}  // namespace ramet
