#pragma once

#include "ramet/api/git/repositories.h"

namespace ramet {

// The API's capability for a repository.
api::Repository::Client serve_repository(const storage::Catalog& catalog, Repositories& repositories,
                                         RepositoryId id);

}  // namespace ramet
