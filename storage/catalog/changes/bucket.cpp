#include "ramet/storage/catalog/changes/bucket.h"

#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

uint64_t count_in(const CatalogReader& catalog, std::string_view key) {
  return find_record<records::Count>(catalog.source(), key).value_or(Message<records::Count>())->getCount();
}

void put_time(Transaction& transaction, std::string_view key) {
  transaction.batch().put(
      key, encode(Message<records::Count>::build([](auto root) { root.setCount(unix_nanos_now()); })));
}

}  // namespace

Attachment attachment_of(const CatalogReader& catalog) {
  return find_record<records::Attachment>(catalog.source(), keys::kAttachment).value_or(Attachment());
}

void change_attachment(Transaction& transaction,
                       const std::function<void(records::Attachment::Builder)>& change) {
  transaction.batch().put(keys::kAttachment, encode(attachment_of(transaction).with(change)));
}

std::optional<Entry> find_entry(const CatalogReader& catalog, std::string_view subject) {
  return find_record<records::Entry>(catalog.source(), keys::entry(subject));
}

uint64_t count_entries(const CatalogReader& catalog) {
  return count_in(catalog, keys::kEntryCount);
}

void put_entry(Transaction& transaction, const Entry& entry) {
  const std::string_view subject = view(entry->getSubject());
  const auto before = find_entry(transaction, subject);
  transaction.replace_references(targets_of(before), targets_of(*entry));
  transaction.add_to_count(keys::kEntryCount, (entry->getIsRemoved() ? 0 : 1) - (before ? 1 : 0));
  if (entry->getIsRemoved()) {
    transaction.batch().erase(keys::entry(subject));
  } else if (Vault::has_plain_password(entry->getVm().getRecord())) {
    const auto seal = [&](auto root) { transaction.vault().seal(root.getVm().getRecord()); };
    transaction.batch().put(keys::entry(subject), encode(entry.with(seal)));
  } else {
    transaction.batch().put(keys::entry(subject), encode(entry));
  }
}

void note_departure(Transaction& transaction, std::string_view thing) {
  if (attachment_of(transaction)->hasMarker()) {
    transaction.batch().put(keys::departed(thing), encode_reference(thing));
  }
}

void forget_departure(Transaction& transaction, std::string_view thing) {
  transaction.batch().erase(keys::departed(thing));
  transaction.notes.changed.emplace(thing);
}

bool has_departed(const CatalogReader& catalog, std::string_view thing) {
  return catalog.source().get(keys::departed(thing)).has_value();
}

std::optional<Hold> find_hold(const CatalogReader& catalog, std::string_view blob) {
  return find_record<records::Hold>(catalog.source(), keys::hold(blob));
}

bool is_held(const CatalogReader& catalog, records::Blob::Reader blob) {
  const auto hold = find_hold(catalog, view(blob.getId()));
  return hold && (*hold)->getIsValid();
}

void put_hold(Transaction& transaction, const Hold& hold) {
  const std::string_view blob = view(hold->getBlob().getId());
  if (hold->getMarks().size() > 0) {
    transaction.batch().put(keys::hold(blob), encode(hold));
  } else {
    transaction.batch().erase(keys::hold(blob));
    transaction.batch().erase(keys::unneeded(blob));
  }
}

void note_unneeded(Transaction& transaction, std::string_view blob) {
  if (find_hold(transaction, blob)) {
    put_time(transaction, keys::unneeded(blob));
  }
}

void note_change_of_rights(Transaction& transaction) {
  put_time(transaction, keys::kRightsChanged);
}

int64_t last_change_of_rights(const CatalogReader& catalog) {
  return static_cast<int64_t>(count_in(catalog, keys::kRightsChanged));
}

std::vector<std::string> keys_behind(const CatalogReader& catalog, std::string_view prefix) {
  std::vector<std::string> found;
  catalog.source().scan(prefix, "", [&](std::string_view key, std::string_view /*value*/) {
    found.emplace_back(key.substr(prefix.size()));
    return true;
  });
  return found;
}

void clear_bucket_records(Transaction& transaction) {
  for (const std::string& subject : keys_behind(transaction, keys::kEntries)) {
    put_entry(transaction, Entry::build([&](auto root) {
                root.setSubject(subject);
                root.setIsRemoved(true);
              }));
  }
  for (const std::string_view prefix : {keys::kHolds, keys::kUnneeded, keys::kDeparted}) {
    transaction.erase_all(prefix);
  }
  change_attachment(transaction, [](auto root) {
    root.setFirstSegment(1);
    root.setLastSegment(0);
    root.setIsLastSent(true);
    root.disownLastSubjects();
    root.setWeight(0);
  });
}

}  // namespace ramet::storage
