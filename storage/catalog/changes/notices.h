// What etcd is yet to be told of, and the node's copy of what etcd shares.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

// From then on, each change that etcd must know of leaves a notice.
void enlist_things(Transaction& transaction);

void leave_notice(Transaction& transaction, std::string_view subject, records::Notice::Change change,
                  std::string_view tenant = "", std::string_view name = "");

// It does nothing if there is a later one.
void drop_notice(Transaction& transaction, records::Notice::Reader notice);

void put_shared(Transaction& transaction, std::string_view key, std::optional<std::string_view> value);

}  // namespace ramet::storage
