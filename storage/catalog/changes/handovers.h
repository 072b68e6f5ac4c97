// Prepares a node's part in a hand-over, and carries out its verdict.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

void put_handover(Transaction& transaction, const PreparedHandover& handover);
void conclude_handover(Transaction& transaction, const PreparedHandover& handover, records::Verdict verdict);

// Records what arrives with a hand-over, or from the bucket.
void take_in(Transaction& transaction, records::PreparedHandover::Reader handover);

}  // namespace ramet::storage
