#include "ramet/storage/catalog/changes/transaction.h"

#include <algorithm>

#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {

void Transaction::pin(std::string_view target) {
  replace_references({}, {std::string(target)});
  add_to_count(keys::pin(target), +1);
}

void Transaction::unpin(std::string_view target) {
  add_to_count(keys::pin(target), -1);
  replace_references({std::string(target)}, {});
}

void Transaction::unpin_all() {
  Targets pinned;
  batch_.scan(keys::kPins, "", [&](std::string_view key, std::string_view /*value*/) {
    pinned.emplace_back(key.substr(keys::kPins.size()));
    return true;
  });
  for (const std::string& target : pinned) {
    while (count_at(keys::pin(target)) > 0) {
      unpin(target);
    }
  }
}

void Transaction::erase_all(std::string_view prefix) {
  std::vector<std::string> found;
  batch_.scan(prefix, "", [&](std::string_view key, std::string_view /*value*/) {
    found.emplace_back(key);
    return true;
  });
  for (const std::string& key : found) {
    batch_.erase(key);
  }
}

void Transaction::replace_references(const Targets& before, const Targets& after) {
  Targets released = before;
  for (const std::string& target : after) {
    if (const auto kept = std::ranges::find(released, target); kept != released.end()) {
      released.erase(kept);
      continue;
    }
    if ((is_id(SnapshotKind::kPrefix, target) && !batch_.get(keys::snapshot(SnapshotId(target)))) ||
        (is_id(LayerKind::kPrefix, target) && !batch_.get(keys::layer(LayerId(target))))) {
      fail(ErrorCode::UNAVAILABLE, target, " was collected meanwhile; try again");
    }
    add_to_count(keys::reference_count(target), +1);
  }
  for (const std::string& target : released) {
    add_to_count(keys::reference_count(target), -1);
    notes.suspects.insert(target);
  }
}

void Transaction::add_to_count(std::string_view key, int64_t change) {
  if (change == 0) {
    return;
  }
  const int64_t count = static_cast<int64_t>(count_at(key)) + change;
  if (count < 0) {
    fail(ErrorCode::CORRUPT, "the catalog's record ", printable(key), " is too low; run `ramet fsck`");
  }
  if (count == 0) {
    batch_.erase(key);
  } else {
    batch_.put(key, encode(Message<records::Count>::build([&](auto root) { root.setCount(count); })));
  }
}

}  // namespace ramet::storage
