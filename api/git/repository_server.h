// The API's capability for a repository.
#pragma once

#include "ramet/api/git/repositories.h"

namespace ramet {

api::Repository::Client serve_repository(const storage::Catalog& catalog, Repositories& repositories,
                                         RepositoryId id);

}  // namespace ramet
