#include "ramet/storage/bucket/holds.h"

#include "ramet/storage/bucket/protocol/sweep.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"

namespace ramet::storage {
namespace {

constexpr std::chrono::nanoseconds kGrace = std::chrono::hours(1);
constexpr size_t kReleasedAtOnce = 256;
constexpr size_t kSparedMarks = 4;

std::vector<std::string> marks_of(const Hold& hold) {
  const auto marks = items_of(hold->getMarks());
  return {marks.begin(), marks.end()};
}

Hold with_marks(const Hold& hold, const std::vector<std::string>& marks) {
  return hold.with([&](auto root) { fill_texts(root.initMarks(marks.size()), marks); });
}

void forget_marks(Transaction& transaction, std::string_view blob, const std::vector<std::string>& removed) {
  if (const auto hold = find_hold(transaction, blob)) {
    std::vector<std::string> marks = marks_of(*hold);
    std::erase_if(marks, [&](const std::string& mark) { return std::ranges::count(removed, mark) > 0; });
    put_hold(transaction, with_marks(*hold, marks));
  }
}

void set_validity(Transaction& transaction, std::string_view blob, bool is_valid) {
  if (const auto hold = find_hold(transaction, blob)) {
    put_hold(transaction, hold->with([&](auto root) { root.setIsValid(is_valid); }));
  }
}

bool may_be_needed_again(const Catalog& catalog, const Hold& hold) {
  const std::string_view original = view(hold->getCopyOf());
  const auto is_this = [&](records::Blob::Reader blob) { return blob.getId() == hold->getBlob().getId(); };
  if (!hold->getIsValid() || !is_id(LayerKind::kPrefix, original)) {
    const auto copy = find_record<records::Blob>(catalog.source(), keys::copy_of(original));
    return hold->getIsValid() && copy && is_this(**copy);
  }
  const auto layer = catalog.find_layer(LayerId(original));
  return layer && std::ranges::any_of(items_of((*layer)->getCopies()), is_this);
}

std::vector<std::string> due_blobs(const Catalog& catalog, bool all) {
  std::vector<std::string> due;
  catalog.source().scan(keys::kUnneeded, "", [&](std::string_view key, std::string_view value) {
    const std::string_view blob = key.substr(keys::kUnneeded.size());
    const Hold hold = find_hold(catalog, blob).value_or(Hold());
    const int64_t age =
        unix_nanos_now() - static_cast<int64_t>(decode<records::Count>(key, value)->getCount());
    if (all || age > kGrace.count() || !may_be_needed_again(catalog, hold) ||
        catalog.reference_count(blob) > 0) {
      due.emplace_back(blob);
    }
    return due.size() < kReleasedAtOnce;
  });
  return due;
}

}  // namespace

Writer writer_of(const CatalogReader& catalog) {
  const Attachment attachment = attachment_of(catalog);
  if (!attachment->hasMarker()) {
    fail(ErrorCode::UNAVAILABLE, "this node has yet to reach its bucket");
  }
  return {attachment->getMarker().getEra(), attachment->getWriter()};
}

void invalidate_hold(Transaction& transaction, std::string_view blob) {
  set_validity(transaction, blob, false);
}

void take_holds(Catalog& catalog, Bucket& bucket, const std::vector<Claim>& claims, Certainty certainty,
                Pins& pins) {
  std::map<std::string, Claim> distinct;
  Targets ids;
  for (const Claim& claim : claims) {
    if (distinct.emplace(claim.blob->getId(), claim).second) {
      ids.emplace_back(claim.blob->getId());
    }
  }
  pins.add(ids);
  std::erase_if(distinct, [&](const auto& each) { return is_held(catalog, *each.second.blob); });
  if (distinct.empty()) {
    return;
  }

  struct Attempt {
    Blob blob;
    std::vector<std::string> earlier_marks;
    std::string mark;
    bool is_valid = false;
  };
  std::vector<Attempt> attempts;
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    for (const auto& [id, claim] : distinct) {
      const Hold hold = find_hold(transaction, id).value_or(Hold());
      std::vector<std::string> marks = marks_of(hold);
      attempts.push_back({claim.blob, marks, new_mark(writer_of(transaction), id)});
      marks.push_back(attempts.back().mark);
      put_hold(transaction, with_marks(hold, marks).with([&claim = claim](auto root) {
        root.setBlob(*claim.blob);
        root.setCopyOf(claim.copy_of);
      }));
    }
  });
  bucket.for_each(attempts.size(), [&](size_t index) {
    Attempt& attempt = attempts[index];
    bucket.put_empty(attempt.mark);
    attempt.is_valid = certainty == Certainty::kSafe || is_kept(bucket, *attempt.blob);
    // The newest of them may be another thread's, which is at the same work.
    attempt.earlier_marks.resize(attempt.earlier_marks.size() -
                                 std::min(attempt.earlier_marks.size(), kSparedMarks));
    std::ranges::for_each(attempt.earlier_marks, [&](const std::string& mark) { bucket.remove(mark); });
  });
  catalog.commit(Durability::kDeferred, [&](Transaction& transaction) {
    for (const Attempt& attempt : attempts) {
      forget_marks(transaction, view(attempt.blob->getId()), attempt.earlier_marks);
      if (attempt.is_valid) {
        set_validity(transaction, view(attempt.blob->getId()), true);
      }
    }
  });
}

bool release_holds(Catalog& catalog, Bucket& bucket, bool all) {
  const std::vector<std::string> due = due_blobs(catalog, all);
  if (due.empty()) {
    return false;
  }
  std::vector<Hold> released;
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    for (const std::string& blob : due) {
      if (const auto hold = find_hold(transaction, blob); hold && transaction.reference_count(blob) == 0) {
        set_validity(transaction, blob, false);
        released.push_back(*hold);
      } else {
        transaction.batch().erase(keys::unneeded(blob));
      }
    }
  });
  bucket.for_each(released.size(), [&](size_t index) {
    let_go(bucket, view(released[index]->getBlob().getId()), marks_of(released[index]));
  });
  // Another thread may have written a new mark meanwhile.
  catalog.commit(Durability::kDeferred, [&](Transaction& transaction) {
    for (const Hold& before : released) {
      forget_marks(transaction, view(before->getBlob().getId()), marks_of(before));
    }
  });
  return due.size() == kReleasedAtOnce;
}

bool sweep_bucket(Catalog& catalog, Bucket& bucket) {
  std::map<std::string, uint64_t> unseen;
  bool has_known_loss = false;
  for (const Hold& hold : list_records<records::Hold>(catalog.source(), keys::kHolds)) {
    if (hold->getIsValid()) {
      unseen.emplace(hold->getBlob().getId(), count_parts(hold->getBlob()));
    } else {
      has_known_loss |= catalog.reference_count(view(hold->getBlob().getId())) > 0;
    }
  }
  const auto knows = [&](const std::string& blob, const std::string& mark) {
    return std::ranges::count(marks_of(find_hold(catalog, blob).value_or(Hold())), mark) > 0;
  };
  const auto look_at = [&](const ListedBlob& blob) {
    const auto found = unseen.find(blob.id);
    if (found == unseen.end() || found->second != blob.parts) {
      return;
    }
    unseen.erase(found);
    // A mark that somebody else has removed must not cost the blob.
    if (std::ranges::none_of(blob.marks, [&](const auto& mark) { return knows(blob.id, mark.second); })) {
      bucket.put_empty(marks_of(find_hold(catalog, blob.id).value()).back());
    }
  };
  const Attachment attachment = attachment_of(catalog);
  const Sweeper sweeper{Marker(attachment->getMarker()), attachment->getWriter(), knows, look_at};
  sweep_logs(bucket, sweeper.marker, sweeper.writer);
  sweep_blobs(bucket, sweeper);
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    for (const auto& each : unseen) {
      invalidate_hold(transaction, each.first);
    }
  });
  return has_known_loss || !unseen.empty();
}

}  // namespace ramet::storage
