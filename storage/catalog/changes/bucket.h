// The catalog's records of what a node has in its bucket.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

using Attachment = Message<records::Attachment>;
using Blob = Message<records::Blob>;
using Entry = Message<records::Entry>;
using Hold = Message<records::Hold>;

// Empty if the node has never had a bucket.
Attachment attachment_of(const CatalogReader& catalog);
void change_attachment(Transaction& transaction,
                       const std::function<void(records::Attachment::Builder)>& change);

std::optional<Entry> find_entry(const CatalogReader& catalog, std::string_view subject);
uint64_t count_entries(const CatalogReader& catalog);

// One that is marked as removed is erased.
void put_entry(Transaction& transaction, const Entry& entry);

// A thing that has gone to another node keeps its entry, until the departure is forgotten.
void note_departure(Transaction& transaction, std::string_view thing);
void forget_departure(Transaction& transaction, std::string_view thing);
bool has_departed(const CatalogReader& catalog, std::string_view thing);

std::optional<Hold> find_hold(const CatalogReader& catalog, std::string_view blob);
bool is_held(const CatalogReader& catalog, records::Blob::Reader blob);
void put_hold(Transaction& transaction, const Hold& hold);

// For a blob that has lost its last reference.
void note_unneeded(Transaction& transaction, std::string_view blob);

// Of the logs of a cluster, the one whose node has most recently heard of such a change has its tenants and
// tokens.
void note_change_of_rights(Transaction& transaction);
int64_t last_change_of_rights(const CatalogReader& catalog);

// What follows the prefix in each key that has it.
std::vector<std::string> keys_behind(const CatalogReader& catalog, std::string_view prefix);

// Forgets all entries and holds, and begins an empty log.
void clear_bucket_records(Transaction& transaction);

}  // namespace ramet::storage
