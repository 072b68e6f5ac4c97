// What pushes delete or rewind is kept for 30 days, as the hidden ref refs/ramet/overwritten/ID. The id is
// "UNIX_MILLIS-RANDOM/" and the ref's name without "refs/".
#pragma once

#include "ramet/actors/rules/paging.h"
#include "ramet/api/git/git.h"
#include "ramet/api/git/push_commands.h"
#include "ramet/storage/catalog/catalog_reader.h"

namespace ramet {

using OverwrittenRef = Message<api::OverwrittenRef>;

Page<OverwrittenRef> list_overwritten(const storage::CatalogReader& catalog, const RepositoryId& repository,
                                      std::string_view cursor, uint32_t limit);

// Throws `notFound`.
OverwrittenRef find_overwritten(const storage::CatalogReader& catalog, const RepositoryId& repository,
                                std::string_view id);

bool has_expired_refs(const storage::CatalogReader& catalog, const RepositoryId& repository);

// Keeps the old values of one push. All are kept before git changes a ref, so that no crash or garbage
// collection comes between. Those that turn out not to be lost are let go afterwards.
class Safekeeping {
 public:
  // `writer` is a call that may change the repository.
  Safekeeping(Git& git, const storage::CatalogReader& catalog, RepositoryId repository, Git::Call writer,
              const std::vector<RefCommand>& commands);

  // Also lets go of those whose 30 days are over.
  kj::Promise<void> keep();

  Async<void> release_unneeded();

 private:
  [[nodiscard]] Git::Call call(std::vector<std::string> arguments) const;
  [[nodiscard]] std::string keeper_of(const std::string& name) const;
  kj::Promise<bool> is_intact(const std::string& name, const std::string& object);
  kj::Promise<void> update_refs(std::string orders);

  Git& git_;
  const storage::CatalogReader& catalog_;
  RepositoryId repository_;
  Git::Call writer_;
  std::string push_id_;
  storage::Refs old_values_;
};

}  // namespace ramet
