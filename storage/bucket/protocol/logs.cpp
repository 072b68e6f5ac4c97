#include "ramet/storage/bucket/protocol/logs.h"

#include <charconv>
#include <mutex>

#include "ramet/schema/id.h"
#include "ramet/storage/catalog/file_store.h"

namespace ramet::storage {
namespace {

// A node that still writes may replace the segments that are being read.
constexpr int kMaxRereads = 10;
constexpr uint64_t kSegmentsReadAtOnce = 2 * Bucket::kWidth;

uint64_t number_in(std::string_view text) {
  uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

// Later eras sort higher.
std::string era_name(uint64_t number, std::string_view digits) {
  return concat(std::setw(6), std::setfill('0'), number, "-", digits);
}

Segment get_segment(Bucket& bucket, const Writer& writer, uint64_t number) {
  const std::string name = names::segment(writer, number);
  const auto segment = bucket.find_record<records::Segment>(name);
  if (!segment) {
    fail_as_missing_object(name);
  }
  return *segment;
}

void add_changes(const Segment& segment, Entries& entries) {
  for (const auto entry : segment->getEntries()) {
    if (entry.getIsRemoved()) {
      entries.erase(entry.getSubject());
    } else {
      entries.insert_or_assign(entry.getSubject(), Message<records::Entry>(entry));
    }
  }
}

// Nothing if a recovery has not finished it. What is damaged or missing is left out, and added to `damage`.
std::optional<Log> read_up_to(Bucket& bucket, const Writer& writer, uint64_t last,
                              std::vector<Failure>& damage) {
  std::mutex mutex;
  const auto find = [&](uint64_t number) -> std::optional<Segment> {
    try {
      return get_segment(bucket, writer, number);
    } catch (...) {
      if (current_failure().code != ErrorCode::CORRUPT) {
        throw;
      }
      const std::lock_guard lock(mutex);
      damage.push_back(current_failure());
      return std::nullopt;
    }
  };
  std::optional<Segment> newest = find(last);
  for (unsigned steps = 0; !newest && last > 1 && steps < kSegmentsReadAtOnce; ++steps) {
    newest = find(--last);
  }
  if (!newest || (*newest)->getFirst() == 0) {
    return std::nullopt;
  }
  Log log{writer, newest->with([](auto root) { root.disownEntries(); })};
  for (uint64_t start = (*newest)->getFirst(); start < last; start += kSegmentsReadAtOnce) {
    std::vector<Segment> segments(std::min(kSegmentsReadAtOnce, last - start));
    bucket.for_each(segments.size(),
                    [&](size_t index) { segments[index] = find(start + index).value_or(Segment()); });
    for (const Segment& segment : segments) {
      add_changes(segment, log.entries);
    }
  }
  add_changes(*newest, log.entries);
  return log;
}

std::optional<Log> read_log(Bucket& bucket, const Writer& writer, const DamagePolicy& on_damage) {
  uint64_t last = last_segment(bucket, writer);
  for (int rereads = 0; last > 0; ++rereads) {
    std::vector<Failure> damage;
    std::optional<Log> log = read_up_to(bucket, writer, last, damage);
    if (damage.empty()) {
      return log;
    }
    if (const uint64_t before = std::exchange(last, last_segment(bucket, writer)); before == last) {
      std::ranges::for_each(damage, on_damage);
      return log;
    }
    if (rereads == kMaxRereads) {
      fail(ErrorCode::UNAVAILABLE, names::log(writer), " changes faster than it can be read, or ",
           damage.front().message);
    }
  }
  return std::nullopt;
}

}  // namespace

void refuse_damage(const Failure& failure) {
  fail(failure.code, failure.message, "; put it back, or go on without it with --abandon");
}

Marker first_marker(std::string_view founder) {
  const std::string digits =
      FileStore::id_of_content(bytes_of(std::string_view(concat("bucket of ", founder))))
          .str()
          .substr(FileKind::kPrefix.size() + 1, 16);
  return Marker::build([&](auto root) {
    root.setId(digits);
    root.setEra(era_name(1, digits));
  });
}

Marker next_marker(const Marker& marker) {
  return marker.with(
      [&](auto root) { root.setEra(era_name(number_in(view(marker->getEra())) + 1, random_hex(8))); });
}

bool is_older(const Marker& marker, std::string_view era) {
  return number_in(view(marker->getEra())) < number_in(era);
}

Fate fate_of(Bucket& bucket, const Marker& own, const std::string& writer) {
  const auto marker = bucket.find_record<records::Marker>(kMarkerName);
  if (!marker || (*marker)->getId() != own->getId()) {
    fail(ErrorCode::CORRUPT, "the bucket's object ", kMarkerName,
         marker ? " is now another cluster's" : " is missing",
         "; put it back, or give bucket.url a new prefix to send everything anew");
  }
  const std::string_view era = view(own->getEra());
  if (is_older(*marker, era) && latest_era(bucket) <= era) {
    // A server may carry out a request long after its sender has given up on it.
    bucket.put(kMarkerName, own.bytes());
  } else if ((*marker)->getEra() != own->getEra()) {
    return Fate::kSuperseded;
  }
  return fate_among_peers(bucket, writer);
}

// The fence goes only after the tombstone has come.
Fate fate_among_peers(Bucket& bucket, const std::string& writer) {
  const bool is_fenced = bucket.find(names::fence(writer)).has_value();
  return bucket.find(names::tombstone(writer)) ? Fate::kRetired : is_fenced ? Fate::kFenced : Fate::kActive;
}

void require_active(Fate fate) {
  switch (fate) {
    case Fate::kActive:
      return;
    case Fate::kSuperseded:
      fail(ErrorCode::WRONG_STATE,
           "`ramet recover` has given this node's VMs to another home; end this node, or give bucket.url a "
           "new prefix");
    case Fate::kFenced:
      fail(ErrorCode::WRONG_STATE,
           "this node is being forgotten; if `ramet forget` has failed, run it again");
    case Fate::kRetired:
      fail(ErrorCode::WRONG_STATE, "this node was forgotten, and is ending its copies of what it had");
  }
}

void append(Bucket& bucket, const Marker& own, const std::string& writer, uint64_t number,
            const Segment& segment) {
  bucket.put(names::segment({own->getEra(), writer}, number), segment.bytes());
  require_active(fate_of(bucket, own, writer));
}

uint64_t last_segment(Bucket& bucket, const Writer& writer) {
  const std::string prefix = names::log(writer);
  uint64_t last = 0;
  bucket.list(prefix,
              [&](const std::string& name) { last = std::max(last, number_in(name.substr(prefix.size()))); });
  return last;
}

void remove_segments_before(Bucket& bucket, const Writer& writer, uint64_t number) {
  const std::string prefix = names::log(writer);
  std::multimap<uint64_t, std::string> old;
  bucket.list(prefix,
              [&](const std::string& name) { old.emplace(number_in(name.substr(prefix.size())), name); });
  std::vector<std::string> doomed;
  std::transform(old.begin(), old.lower_bound(number), std::back_inserter(doomed),
                 [](const auto& each) { return each.second; });
  if (!doomed.empty()) {
    bucket.for_each(doomed.size() - 1, [&](size_t index) { bucket.remove(doomed[index]); });
    bucket.remove(doomed.back());
  }
}

void fence(Bucket& bucket, const std::string& writer) {
  bucket.put(names::fence(writer), {});
}

void retire(Bucket& bucket, const std::string& writer) {
  bucket.put(names::tombstone(writer), {});
  bucket.remove(names::fence(writer));
}

std::set<std::string> retired_writers(Bucket& bucket) {
  std::set<std::string> writers;
  for (const std::string& name : bucket.names(names::kForgotten)) {
    std::string_view rest = name;
    take_field(rest, '/');
    // Reading it shows that somebody with the key has made it.
    if (const std::string_view writer = take_field(rest, '/');
        name == names::tombstone(writer) && bucket.find(name)) {
      writers.emplace(writer);
    }
  }
  return writers;
}

std::set<Writer> list_writers(Bucket& bucket) {
  std::set<Writer> writers;
  bucket.list(names::kLogs, [&](const std::string& name) {
    std::string_view rest = name;
    take_field(rest, '/');
    const std::string era(take_field(rest, '/'));
    if (const Writer writer{era, std::string(take_field(rest, '/'))};
        !rest.empty() && number_in(era) > 0 && is_id("node", writer.node())) {
      writers.insert(writer);
    }
  });
  return writers;
}

std::string latest_era(Bucket& bucket) {
  const std::set<Writer> writers = list_writers(bucket);
  return writers.empty() ? "" : writers.rbegin()->era;
}

void read_logs(Bucket& bucket, const DamagePolicy& on_damage, const std::function<void(Log)>& visit) {
  const std::set<Writer> writers = list_writers(bucket);
  const std::set<std::string> retired = retired_writers(bucket);
  std::string era;
  for (auto writer = writers.rbegin(); writer != writers.rend() && (era.empty() || writer->era == era);
       ++writer) {
    if (retired.contains(writer->name)) {
      continue;
    }
    if (std::optional<Log> log = read_log(bucket, *writer, on_damage)) {
      era = writer->era;
      visit(std::move(*log));
    }
  }
}

void keep_latest(Entries& latest, const Message<records::Entry>& entry) {
  const auto rank = [](const auto& each) {
    return std::pair(each->getGeneration(), !each->getHasDeparted());
  };
  if (const auto [known, is_new] = latest.emplace(entry->getSubject(), entry);
      rank(known->second) < rank(entry)) {
    known->second = entry;
  }
}

}  // namespace ramet::storage
