#include "ramet/storage/bucket/bucket_sync.h"

#include <csignal>

#include "ramet/storage/bucket/attaching.h"

namespace ramet::storage {
namespace {

using namespace std::chrono_literals;

// Changes that nobody waits for gather for so long, and then share a segment.
constexpr std::chrono::milliseconds kGatheringTime = 1s;
constexpr std::chrono::milliseconds kLongestPause = 1min;
constexpr std::chrono::milliseconds kShortestPause = 200ms;  // After a failure, even if somebody waits.
constexpr auto kSweepInterval = 24h;
constexpr auto kSweepDelay = 30min;  // After a failure. By then, no request of that time can still arrive.

// The search for layers to drop reads every VM's record, so a node with many rests after a fruitless one.
constexpr auto kLongSearch = 100ms;
constexpr int kPausePerSearch = 10;

Failure stopping() {
  return {ErrorCode::UNAVAILABLE, "the node is stopping"};
}

Key prepare_key(Catalog& catalog, const BucketSync::Options& options) {
  const Attachment attachment = attachment_of(catalog);
  if (attachment->getIsRecovering()) {
    fail(ErrorCode::WRONG_STATE, "this home's recovery is not finished; run `ramet recover` again");
  }
  if (!attachment->hasMarker() && Key::create(options.settings.key_file)) {
    options.warn(Key::advice_on(options.settings.key_file));
  }
  if (!attachment->hasWriter()) {
    catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
      change_attachment(transaction, [&](auto root) { root.setWriter(new_writer_name(catalog.node_id())); });
    });
  }
  return Key::read(options.settings.key_file);
}

std::vector<std::string> chains_of(const CatalogReader& catalog, records::Vm::Reader vm) {
  const auto manifest =
      vm.getSnapshot().size() > 0 ? catalog.find_snapshot(SnapshotId(vm.getSnapshot())) : std::nullopt;
  return {vm.getDisk(), manifest.value_or(Manifest())->getMemory()};
}

}  // namespace

BucketSync::BucketSync(Catalog& catalog, Options options)
    : catalog_(catalog),
      options_(std::move(options)),
      key_(prepare_key(catalog, options_)),
      bucket_(open_store(options_.settings, {kAttemptsOfRequest, options_.patience, options_.stop}), key_),
      impatient_bucket_(open_store(options_.settings, {1, options_.short_patience, options_.stop}), key_),
      standing_(options_.term),
      cache_(catalog),
      sender_(catalog, bucket_, backlog_) {}

void BucketSync::greet() {
  const bool is_new = !attachment_of(catalog_)->hasMarker();
  try {
    if (!is_new || !options_.term) {
      reach(impatient_bucket_);
    }
  } catch (...) {
    const Failure failure = current_failure();
    if (is_new && (failure.code == ErrorCode::WRONG_STATE || failure.code == ErrorCode::CORRUPT)) {
      throw;
    }
    set_problem(failure.message);
  }
}

void BucketSync::start() {
  backlog_.add(all_subjects(Catalog::View(catalog_)));
  next_sweep_ = Clock::now() + (attachment_of(catalog_)->getNeedsSweep() ? 0h : kSweepInterval);
  thread_ = std::thread([this] { run(); });
}

void BucketSync::stop() {
  if (thread_.joinable()) {
    thread_.join();
  }
}

void BucketSync::note_changes(const std::set<std::string>& subjects) {
  backlog_.add(subjects);
  may_drop_more_ = true;
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_news_, true)) {
    woken_.notify_one();
  }
}

void BucketSync::keep_checkpoint(const VmId& vm, const SnapshotId& snapshot) {
  sender_.keep_checkpoint(vm.str(), snapshot);
  note_changes({});
}

void BucketSync::set_checkpoint_problem(std::string problem) {
  const std::lock_guard lock(mutex_);
  checkpoint_problem_ = std::move(problem);
}

bool BucketSync::is_failing() const {
  const std::lock_guard lock(mutex_);
  return !problem_.empty();
}

void BucketSync::hurry() {
  // Nobody else answers those who come after the thread's end.
  if (options_.stop.stop_requested()) {
    fail_waiters({}, stopping());
  }
  const std::lock_guard lock(mutex_);
  is_awaited_ = true;
  woken_.notify_one();
}

void BucketSync::when_sent(const std::string& subject, Backlog::Done done) {
  backlog_.await(subject, std::move(done));
  if (subject.empty() || backlog_.has(subject)) {
    hurry();
  }
}

void BucketSync::when_all_sent(bool thorough, const Backlog::Done& done) {
  // A sweep may mend what has failed.
  backlog_.await("", [this, thorough, done](const std::optional<Failure>& failure) {
    if (failure && is_failing()) {
      done(failure);
      return;
    }
    {
      const std::lock_guard lock(mutex_);
      chores_.push_back({thorough, done});
    }
    hurry();
  });
  hurry();
}

void BucketSync::fail_waiters(std::vector<Chore> chores, const Failure& failure) {
  backlog_.fail_all(failure);
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(std::exchange(chores_, {}), std::back_inserter(chores));
  }
  for (const Chore& chore : chores) {
    chore.done(failure);
  }
}

void BucketSync::set_problem(const std::string& problem) {
  std::unique_lock lock(mutex_);
  const bool was_failing = !std::exchange(problem_, problem).empty();
  lock.unlock();
  if (was_failing == problem.empty()) {
    options_.warn(problem.empty() ? "the bucket is in use again" : "nothing reaches the bucket: " + problem);
  }
}

Fate BucketSync::check_fate() {
  return check_fate(impatient_bucket_);
}

Fate BucketSync::check_fate(Bucket& bucket) {
  const auto asked = Clock::now();
  const Attachment attachment = attachment_of(catalog_);
  const Fate fate = attachment->hasMarker()
                        ? fate_of(bucket, Marker(attachment->getMarker()), attachment->getWriter())
                        : fate_among_peers(bucket, attachment->getWriter());
  try {
    require_active(fate);
    standing_.revoke("");
    standing_.vouch(asked);
  } catch (...) {
    standing_.revoke(current_failure().message);
  }
  return fate;
}

void BucketSync::reach(Bucket& bucket) {
  attach(catalog_, bucket, options_.settings.url, options_.term.has_value());
  require_active(check_fate(bucket));
  if (log_state_ == LogState::kUnknown) {
    log_state_ = has_own_log(catalog_, bucket) ? LogState::kWhole : LogState::kIncomplete;
  }
  next_check_ = Clock::now() + options_.short_patience;
}

void BucketSync::begin_anew() {
  const std::lock_guard lock(working_);
  sender_.forget();
  catalog_.commit(Durability::kSynced, [&](Transaction& transaction) {
    clear_bucket_records(transaction);
    change_attachment(transaction, [&](auto root) {
      root.setWriter(new_writer_name(catalog_.node_id()));
      root.setNeedsSweep(true);
    });
  });
  note_changes(all_subjects(catalog_));
}

void BucketSync::wait_for_work(std::chrono::milliseconds pause) {
  const bool is_idle = backlog_.summary().subjects == 0;
  std::unique_lock lock(mutex_);
  if (!problem_.empty()) {
    woken_.wait_for(lock, options_.stop, kShortestPause, [] { return false; });
  } else if (is_idle && pause > 0ms) {
    woken_.wait_for(lock, options_.stop, kLongestPause, [this] { return has_news_ || is_awaited_; });
  }
  woken_.wait_for(lock, options_.stop, pause, [this] { return is_awaited_; });
  has_news_ = is_awaited_ = false;
}

// Returns whether more is to be done at once. It takes the chores that it has done out.
bool BucketSync::work(std::vector<Chore>& chores) {
  const std::lock_guard lock(working_);
  if (!chores.empty() || Clock::now() >= next_check_) {
    reach(bucket_);
  }
  if (attachment_of(catalog_)->getNeedsSweep()) {
    next_sweep_ =
        std::min<Clock::time_point>(next_sweep_, Clock::now() + (chores.empty() ? kSweepDelay : 0min));
  }
  if (log_state_ == LogState::kIncomplete || Clock::now() >= next_sweep_ ||
      std::ranges::any_of(chores, &Chore::is_thorough)) {
    // A sweep that fails must not keep everything else from being sent.
    next_sweep_ = Clock::now() + kSweepDelay;
    sender_.sweep();
    log_state_ = LogState::kWhole;
    next_sweep_ = Clock::now() + kSweepInterval;
  }
  const bool has_more = sender_.send_some();
  may_drop_more_ = true;
  if (!chores.empty()) {
    sender_.collect();
  }
  set_problem("");
  for (Chore& chore : std::exchange(chores, {})) {
    backlog_.await("", std::move(chore.done));
  }
  return has_more;
}

// A new node joins its cluster just after its start. Only a longer wait is worth a warning.
void BucketSync::wait_to_join() {
  const auto deadline = Clock::now() + options_.short_patience;
  while (options_.term && !has_joined(catalog_) && Clock::now() < deadline &&
         !options_.stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    woken_.wait_for(lock, options_.stop, kShortestPause, [] { return false; });
  }
}

void BucketSync::run() {
  sigset_t signals{};
  ::sigfillset(&signals);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  wait_to_join();
  for (std::chrono::milliseconds pause = 0ms; !options_.stop.stop_requested(); wait_for_work(pause)) {
    std::unique_lock lock(mutex_);
    std::vector<Chore> chores = std::exchange(chores_, {});
    lock.unlock();
    try {
      pause = work(chores) ? 0ms : kGatheringTime;
    } catch (...) {
      const Failure failure = options_.stop.stop_requested() ? stopping() : current_failure();
      pause = is_failing() ? std::clamp(2 * pause, kGatheringTime, kLongestPause) : kGatheringTime;
      if (!options_.stop.stop_requested()) {
        set_problem(failure.message);
      }
      fail_waiters(std::move(chores), failure);
      const std::lock_guard working(working_);
      next_check_ = {};
      next_sweep_ = std::min<Clock::time_point>(next_sweep_, Clock::now() + kSweepDelay);
    }
  }
  fail_waiters({}, stopping());
}

void BucketSync::drop_layers(const std::function<uint64_t()>& bytes_wanted,
                             const std::function<std::vector<VmId>()>& running) {
  const std::lock_guard lock(dropping_);
  while (!is_failing() && bytes_wanted() > 0 && Clock::now() >= next_drop_ &&
         may_drop_more_.exchange(false)) {
    const auto start = Clock::now();
    KJ_ON_SCOPE_FAILURE(may_drop_more_ = true; next_drop_ = Clock::now() + (Clock::now() - start));
    if (cache_.drop(impatient_bucket_, bytes_wanted(), running) > 0) {
      may_drop_more_ = true;
    } else if (const auto time = Clock::now() - start; time > kLongSearch) {
      next_drop_ = Clock::now() + kPausePerSearch * time;
    }
  }
}

void BucketSync::fetch_layers(const std::vector<std::string>& tops, const SpaceClaimer& claim_space) {
  KJ_DEFER(may_drop_more_ = true);
  cache_.fetch(bucket_, tops, claim_space);
}

void BucketSync::describe(api::BucketStatus::Builder status) const {
  const Backlog::Summary summary = backlog_.summary();
  status.setUrl(options_.settings.url);
  status.setUnsent(summary.subjects);
  status.setLagNanos(summary.lag.count());
  status.setDroppedBytes(catalog_.dropped_bytes());
  status.setSentBytes(bucket_.sent_bytes());
  status.setFetchedBytes(bucket_.fetched_bytes());
  const std::lock_guard lock(mutex_);
  status.setProblem(!problem_.empty()          ? problem_
                    : !summary.problem.empty() ? summary.problem
                                               : checkpoint_problem_);
}

void BucketSync::describe(const VmId& id, api::VmCopy::Builder copy) const {
  const Catalog::View now(catalog_);
  copy.setUnsent(backlog_.has(id.str()));
  copy.setStateUnixNanos(sent_state_unix_nanos(now, id));
  if (const auto record = now.find_vm(id); record && !has_vmm(**record)) {
    copy.setMissingBytes(cache_.missing_bytes(now, chains_of(now, **record)));
  }
}

}  // namespace ramet::storage
