#include "ramet/storage/catalog/changes/notices.h"

#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

using Change = records::Notice::Change;

// A node has templates of other nodes' images too. They go when the image's name stands for it no more.
void forget_renamed_image(Transaction& transaction, std::string_view key,
                          std::optional<std::string_view> value) {
  const std::string prefix = concat(shared_keys::kNames, SnapshotKind::kPrefix, "/");
  if (!key.starts_with(prefix)) {
    return;
  }
  std::string_view name = key.substr(prefix.size());
  const std::string_view tenant = take_field(name, '/');
  if (const auto before = transaction.shared(key);
      name.starts_with(kImagePrefix) && before && before != value) {
    delete_templates_of_image(transaction, tenant, name);
  }
}

}  // namespace

void enlist_things(Transaction& transaction) {
  if (!transaction.is_in_cluster()) {
    transaction.add_to_count(keys::kLastNotice, +1);
  }
  for (std::string after;;) {
    const auto page = transaction.vms("", after, api::MAX_PAGE_SIZE);
    if (page.empty()) {
      break;
    }
    for (const VmRecord& record : page) {
      leave_notice(transaction, view(record->getId()), Change::PRESENT);
    }
    after = page.back()->getId();
  }
  for (const SnapshotInfo& info : transaction.published("", "", SIZE_MAX)) {
    leave_notice(transaction, view(info->getId()), Change::PRESENT);
  }
  for (const auto& info : transaction.repositories("", "", SIZE_MAX)) {
    leave_notice(transaction, view(info->getId()), Change::PRESENT);
  }
}

void leave_notice(Transaction& transaction, std::string_view subject, Change change, std::string_view tenant,
                  std::string_view name) {
  transaction.notes.changed.emplace(subject);
  if (transaction.notes.is_mirroring || !transaction.is_in_cluster()) {
    return;
  }
  transaction.add_to_count(keys::kLastNotice, +1);
  transaction.batch().put(keys::notice(subject), encode(Message<records::Notice>::build([&](auto root) {
                            root.setSubject(std::string(subject));
                            root.setTenant(std::string(tenant));
                            root.setName(std::string(name));
                            root.setNumber(transaction.count_at(keys::kLastNotice));
                            root.setChange(change);
                          })));
  transaction.notes.has_notices = true;
}

void drop_notice(Transaction& transaction, records::Notice::Reader notice) {
  const std::string_view subject = view(notice.getSubject());
  if (const auto now = transaction.find_notice(subject); now && (*now)->getNumber() == notice.getNumber()) {
    transaction.batch().erase(keys::notice(subject));
  }
}

void put_shared(Transaction& transaction, std::string_view key, std::optional<std::string_view> value) {
  forget_renamed_image(transaction, key, value);
  if (!value) {
    transaction.batch().erase(keys::shared(key));
    return;
  }
  transaction.batch().put(
      keys::shared(key),
      encode(Message<records::Shared>::build([&](auto root) { root.setValue(data_of(bytes_of(*value))); })));
}

}  // namespace ramet::storage
