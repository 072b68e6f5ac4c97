#include "ramet/storage/bucket/sender.h"

#include "ramet/storage/bucket/shipment.h"

namespace ramet::storage {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kDraftsAtOnce = 256;

// After so long, the changes that need no upload get their turn again.
constexpr std::chrono::seconds kUploadTurn{3};

// A message's bytes depend on the order in which it was built.
bool is_same(const Entry& left, const Entry& right) {
  return capnp::AnyStruct::Reader(*left) == capnp::AnyStruct::Reader(*right);
}

// Only a look at its files can tell what a repository lacks.
bool may_need_upload(const CatalogReader& catalog, const Entry& entry) {
  return !entry->getHasDeparted() && (entry->hasRepository() || !is_all_held(catalog, *entry));
}

}  // namespace

void Sender::keep_checkpoint(const std::string& vm, const SnapshotId& snapshot) {
  std::unique_lock lock(mutex_);
  backlog_.add({vm});
  backlog_.set_stalled(vm, false);
  const auto earlier = checkpoints_.extract(vm);
  checkpoints_.emplace(vm, Checkpoint{snapshot, backlog_.last_change()});
  lock.unlock();
  if (earlier) {
    catalog_.release_pin(earlier.mapped().snapshot.str());
  }
}

void Sender::forget() {
  uploader_.give_up();
  std::unique_lock lock(mutex_);
  const auto checkpoints = std::exchange(checkpoints_, {});
  lock.unlock();
  for (const auto& each : checkpoints) {
    catalog_.release_pin(each.second.snapshot.str());
  }
}

std::optional<Sender::Version> Sender::draft(const CatalogReader& catalog, const std::string& subject,
                                             uint64_t change) {
  std::optional<Checkpoint> checkpoint;
  if (const std::lock_guard lock(mutex_);
      checkpoints_.contains(subject) && checkpoints_.at(subject).change <= change) {
    checkpoint = checkpoints_.at(subject);
  }
  try {
    const bool has_memory = checkpoint && catalog.snapshot(checkpoint->snapshot)->getMemory().size() > 0;
    const auto made =
        draft_entry(catalog, subject, has_memory ? std::optional(checkpoint->snapshot) : std::nullopt);
    const bool is_stalled = !made || made->source == Draft::Source::kLog;
    backlog_.set_stalled(subject, is_stalled);
    if (is_stalled) {
      return made ? std::optional(Version{made->entry}) : std::nullopt;
    }
    return Version{made->entry,
                   made->source == Draft::Source::kCheckpoint ? checkpoint.value().change : change};
  } catch (...) {
    backlog_.note_failure(subject, current_failure());
    return std::nullopt;
  }
}

void Sender::publish(const std::vector<Version>& versions) {
  std::vector<Entry> changed;
  std::map<std::string, uint64_t> settled;
  for (const auto& [entry, change] : versions) {
    const auto old = find_entry(catalog_, view(entry->getSubject()));
    if (old ? !is_same(*old, entry) : !entry->getIsRemoved()) {
      changed.push_back(entry);
    }
    if (change > 0) {
      settled.emplace(entry->getSubject(), change);
    }
  }
  log_.write(changed);
  for (const auto& [subject, change] : settled) {
    std::unique_lock lock(mutex_);
    if (const auto kept = checkpoints_.find(subject);
        kept != checkpoints_.end() && kept->second.change <= change) {
      const SnapshotId snapshot = checkpoints_.extract(kept).mapped().snapshot;
      lock.unlock();
      catalog_.release_pin(snapshot.str());
    }
  }
  backlog_.settle(settled);
}

void Sender::send_ready(std::span<const std::string> subjects) {
  std::vector<Version> ready;
  const uint64_t change = backlog_.last_change();
  {
    const Catalog::View now(catalog_);
    for (const std::string& subject : subjects) {
      if (const auto version = draft(now, subject, change); version && may_need_upload(now, version->entry)) {
        heavy_.emplace(subject, change);
      } else if (version) {
        ready.push_back(*version);
      }
    }
  }
  publish(ready);
}

void Sender::upload_some(std::span<const std::string>& subjects) {
  const uint64_t change = backlog_.last_change();
  const auto attempt = [&](const Version& version, const std::function<void()>& step) {
    try {
      step();
    } catch (...) {
      // A thing that has changed meanwhile is looked at again soon.
      if (const Failure failure = current_failure();
          failure.code != ErrorCode::UNAVAILABLE &&
          !backlog_.has_changed_since(version.entry->getSubject(), change)) {
        backlog_.note_failure(version.entry->getSubject(), failure);
      }
    }
  };
  Shipment shipment(catalog_, bucket_);
  std::vector<Version> drafts;
  std::vector<Version> ready;
  for (; !subjects.empty() && !shipment.is_full(); subjects = subjects.subspan(1)) {
    heavy_.erase(subjects.front());
    const auto version = draft(Catalog::View(catalog_), subjects.front(), change);
    if (version && may_need_upload(catalog_, version->entry)) {
      attempt(*version, [&] {
        shipment.add(version->entry);
        drafts.push_back(*version);
      });
    } else if (version) {
      ready.push_back(*version);
    }
  }
  shipment.send(uploader_);
  for (const Version& version : drafts) {
    attempt(version, [&] {
      if (const Entry entry = shipment.completed(version.entry); is_all_held(catalog_, *entry)) {
        ready.push_back({entry, version.change});
      }
    });
  }
  publish(ready);
}

bool Sender::send_some() {
  log_.flush();
  std::vector<std::string> due = backlog_.due();
  // A thing must not be in the bucket before its tenant.
  std::ranges::stable_partition(due, [](const std::string& subject) { return !is_thing(subject); });
  std::erase_if(heavy_,
                [this](const auto& each) { return backlog_.has_changed_since(each.first, each.second); });
  const auto is_heavy = [this](const std::string& subject) { return heavy_.contains(subject); };
  std::vector<std::string> unknown;
  std::ranges::remove_copy_if(due, std::back_inserter(unknown), is_heavy);
  for (std::span<const std::string> rest = unknown; !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), kDraftsAtOnce));
    send_ready(some);
    rest = rest.subspan(some.size());
  }
  std::vector<std::string> heavy;
  std::ranges::copy_if(due, std::back_inserter(heavy), is_heavy);
  if (heavy.empty()) {
    uploader_.give_up();
  }

  // This comes before the uploads, since it may make room for them.
  log_.tidy();
  const bool has_more_to_release = release_holds(catalog_, bucket_, false);

  std::span<const std::string> rest = heavy;
  try {
    for (const auto end = Clock::now() + kUploadTurn; !rest.empty() && Clock::now() < end;) {
      upload_some(rest);
    }
  } catch (...) {
    // Half an upload must not keep a full bucket from recording a deletion.
    if (current_failure().code == ErrorCode::NO_CAPACITY && attachment_of(catalog_)->getIsLastSent()) {
      uploader_.give_up();
      release_holds(catalog_, bucket_, false);
    }
    throw;
  }
  return !rest.empty() || has_more_to_release;
}

void Sender::collect() {
  log_.tidy();
  while (release_holds(catalog_, bucket_, true)) {
  }
}

void Sender::sweep() {
  uploader_.give_up();
  collect();
  if (sweep_bucket(catalog_, bucket_)) {
    backlog_.add(all_subjects(catalog_));
  }
  log_.rewrite();
  log_.tidy();
  catalog_.commit(Durability::kDeferred, [](Transaction& transaction) {
    change_attachment(transaction, [](auto root) { root.setNeedsSweep(false); });
  });
}

}  // namespace ramet::storage
