// Changes to what a node keeps only to spare work: templates, cached steps and the results of idempotency
// keys.
#pragma once

#include "ramet/storage/catalog/changes/transaction.h"

namespace ramet::storage {

constexpr size_t kMaxTemplates = 32;  // Of one tenant.
constexpr std::chrono::hours kResultLifetime{24};

// Beyond the tenant's limit, its oldest goes.
void put_template(Transaction& transaction, const Message<records::Template>& record);

void delete_templates_if(Transaction& transaction,
                         const std::function<bool(records::Template::Reader)>& is_doomed);
void delete_templates_of_image(Transaction& transaction, std::string_view tenant,
                               std::string_view stored_name);
void delete_templates_of(Transaction& transaction, std::string_view tenant);

// Replaces any with the same hash. Beyond the tenant's limit, its least recently used goes.
void put_cached_step(Transaction& transaction, const CachedStep& step);

void delete_cached_step(Transaction& transaction, std::string_view tenant, std::string_view hash);
void delete_cached_steps(Transaction& transaction, std::string_view tenant);

// Does nothing for a result without a key. Also forgets a few whose time is up.
void put_result(Transaction& transaction, const Message<records::IdempotentResult>& result,
                int64_t now_unix_nanos);

}  // namespace ramet::storage
