#include "ramet/storage/bucket/own_log.h"

#include "ramet/schema/size.h"
#include "ramet/storage/bucket/protocol/logs.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

constexpr size_t kSegmentEntries = 256;
constexpr uint64_t kSegmentBytes = 2 * kMiB;

// A log is rewritten once it weighs twice its entries, and some more. So reading it takes time in proportion
// to the node's things, and each change is written again only a few times.
constexpr uint64_t kWeightOfSegment = 8;
constexpr uint64_t kSpareWeight = 512;

// The node that reads it has another key for passwords. If this one's is lost, the rest must still be sent.
Entry with_plain_passwords(const Catalog& catalog, const Entry& entry) {
  try {
    return entry->getVm().getRecord().getGrants().size() == 0
               ? entry
               : entry.with([&](auto root) { catalog.vault().unseal(root.getVm().getRecord()); });
  } catch (const kj::Exception&) {
    return entry;
  }
}

}  // namespace

std::string stored_preview_key(const Catalog& catalog) {
  const fs::path own = catalog.home() / "preview.key";
  return catalog.shared(shared_keys::kSecret).value_or(fs::exists(own) ? read_file(own) : "");
}

int64_t sent_state_unix_nanos(const CatalogReader& catalog, const VmId& vm) {
  const Attachment attachment = attachment_of(catalog);
  for (unsigned index = 0; index < attachment->getLastSubjects().size(); ++index) {
    if (view(attachment->getLastSubjects()[index]) == vm.str()) {
      return attachment->getEarlierStates()[index];
    }
  }
  return find_entry(catalog, vm.str()).value_or(Entry())->getStateUnixNanos();
}

void OwnLog::flush() {
  const Attachment attachment = attachment_of(catalog_);
  if (attachment->getIsLastSent()) {
    return;
  }
  const std::string preview_key = stored_preview_key(catalog_);
  const auto segment = Segment::build([&](auto root) {
    root.setFirst(attachment->getFirstSegment());
    root.setUnixNanos(last_change_of_rights(catalog_));
    root.setPreviewKey(data_of(bytes_of(std::string_view(preview_key))));
    const auto subjects = attachment->getLastSubjects();
    auto entries = root.initEntries(subjects.size());
    for (unsigned index = 0; index < subjects.size(); ++index) {
      if (const auto entry = find_entry(catalog_, view(subjects[index]))) {
        entries.setWithCaveats(index, *with_plain_passwords(catalog_, *entry));
      } else {
        entries[index].setSubject(subjects[index]);
        entries[index].setIsRemoved(true);
      }
    }
  });
  append(bucket_, Marker(attachment->getMarker()), attachment->getWriter(), attachment->getLastSegment(),
         segment);
  sent_preview_key_ = preview_key;
  catalog_.commit(Durability::kDeferred, [](Transaction& transaction) {
    change_attachment(transaction, [](auto root) {
      root.setIsLastSent(true);
      root.disownLastSubjects();
      root.disownEarlierStates();
    });
  });
}

void OwnLog::stage(std::span<const Entry> entries, std::optional<uint64_t> first_segment) {
  flush();
  catalog_.commit(Durability::kSynced, [&](Transaction& transaction) {
    std::vector<std::string> subjects;
    std::vector<int64_t> earlier_states;
    for (const Entry& entry : entries) {
      earlier_states.push_back(
          find_entry(transaction, view(entry->getSubject())).value_or(Entry())->getStateUnixNanos());
      put_entry(transaction, entry);
      subjects.emplace_back(entry->getSubject());
    }
    const bool is_empty = count_entries(transaction) == 0;
    change_attachment(transaction, [&](auto root) {
      root.setLastSegment(root.getLastSegment() + 1);
      root.setIsLastSent(false);
      fill_texts(root.initLastSubjects(subjects.size()), subjects);
      root.setEarlierStates(kj::arrayPtr<const int64_t>(earlier_states.data(), earlier_states.size()));
      root.setWeight(root.getWeight() + kWeightOfSegment + entries.size());
      if (first_segment || is_empty) {
        root.setFirstSegment(is_empty ? root.getLastSegment() : *first_segment);
        root.setWeight(0);
        root.setHasOldSegments(true);
      }
    });
  });
  flush();
}

void OwnLog::write(const std::vector<Entry>& entries) {
  for (std::span<const Entry> rest = entries; !rest.empty();) {
    size_t count = 0;
    for (uint64_t bytes = 0; count < std::min(rest.size(), kSegmentEntries) && bytes < kSegmentBytes;
         ++count) {
      bytes += rest[count].bytes().size();
    }
    stage(rest.first(count), std::nullopt);
    rest = rest.subspan(count);
  }
}

void OwnLog::rewrite() {
  flush();
  const uint64_t first = attachment_of(catalog_)->getLastSegment() + 1;
  for (std::string after;;) {
    const auto entries =
        list_records<records::Entry>(catalog_.source(), keys::kEntries, after, kSegmentEntries);
    if (entries.empty()) {
      break;
    }
    write(entries);
    after = entries.back()->getSubject();
  }
  stage({}, first);
}

void OwnLog::tidy() {
  flush();
  const uint64_t count = count_entries(catalog_);
  if (attachment_of(catalog_)->getWeight() > 2 * count + kSpareWeight) {
    rewrite();
  } else if (count > 0 && stored_preview_key(catalog_) != sent_preview_key_) {
    stage({}, std::nullopt);
  }
  const Attachment attachment = attachment_of(catalog_);
  if (!attachment->getHasOldSegments()) {
    return;
  }
  // This is synced first, so that no later segment counts on one that is gone.
  const uint64_t first = count == 0 ? attachment->getLastSegment() + 1 : attachment->getFirstSegment();
  catalog_.commit(Durability::kSynced, [&](Transaction& transaction) {
    change_attachment(transaction, [&](auto root) { root.setFirstSegment(first); });
  });
  remove_segments_before(bucket_, writer_of(catalog_), first);
  catalog_.commit(Durability::kDeferred, [](Transaction& transaction) {
    change_attachment(transaction, [](auto root) { root.setHasOldSegments(false); });
  });
}

}  // namespace ramet::storage
