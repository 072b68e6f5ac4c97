// Changes to repositories, and to the copy of their refs with which pushes become events.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

void add_repository(Transaction& transaction, const RepositoryRecord& record, const Refs& refs);
void insert_repository(Transaction& transaction, const RepositoryRecord& record, const Refs& refs);

// It records an event only if the refs have changed.
void update_repository(Transaction& transaction, const RepositoryRecord& record,
                       const std::optional<Refs>& refs);

void delete_repository(Transaction& transaction, const RepositoryId& id);
void remove_repository(Transaction& transaction, const RepositoryRecord& record);

}  // namespace ramet::storage
