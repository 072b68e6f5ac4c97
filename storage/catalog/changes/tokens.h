// Changes to tokens.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

// Also forgets a few that have expired.
void add_token(Transaction& transaction, const Message<records::Token>& token);

// It makes no checks.
void insert_token(Transaction& transaction, const Message<records::Token>& token);

void delete_token(Transaction& transaction, const TokenId& id);
void delete_tokens(Transaction& transaction, std::string_view index);

}  // namespace ramet::storage
