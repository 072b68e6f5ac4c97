// A node's bucket, with the thread that keeps it up to date. docs/storage.md has the format. Any thread may
// use this. greet(), check_fate(), begin_anew() and the two methods for layers wait for the bucket.
#pragma once

#include <thread>

#include "ramet/schema/nodes.capnp.h"
#include "ramet/storage/bucket/layer_cache.h"
#include "ramet/storage/bucket/protocol/logs.h"
#include "ramet/storage/bucket/protocol/standing.h"
#include "ramet/storage/bucket/sender.h"

namespace ramet::storage {

// With their pauses, these take about five seconds.
constexpr unsigned kAttemptsOfRequest = 6;

class BucketSync {
 public:
  struct Options {
    BucketSettings settings;
    std::optional<std::chrono::milliseconds> term;  // Of its standing. Only a node of a cluster has one.
    std::chrono::milliseconds patience{};
    std::chrono::milliseconds short_patience{};  // For what holds up local work.
    std::function<void(const std::string&)> warn;
    std::stop_token stop;
  };

  BucketSync(Catalog& catalog, Options options);
  ~BucketSync() { stop(); }

  // Asks the bucket once, before the node runs any VM. Throws only if a single node is refused a new bucket.
  void greet();

  // From start() on, note_changes() must get all the catalog's changes. stop() needs the options' token to be
  // stopped.
  void start();
  void stop();
  void note_changes(const std::set<std::string>& subjects);

  void keep_checkpoint(const VmId& vm, const SnapshotId& snapshot);
  void set_checkpoint_problem(std::string problem);
  [[nodiscard]] Backlog& backlog() { return backlog_; }
  [[nodiscard]] bool is_failing() const;

  // An empty subject stands for all. The second also collects what is no longer needed, and if it is
  // `thorough` sweeps the bucket.
  void when_sent(const std::string& subject, Backlog::Done done);
  void when_all_sent(bool thorough, const Backlog::Done& done);

  // Renews or revokes the node's standing.
  Fate check_fate();
  [[nodiscard]] Standing& standing() { return standing_; }

  // For a retired node that has ended its copies. It becomes a new writer.
  void begin_anew();

  // It does nothing while the bucket fails, or if it has found nothing a moment ago or since the last change.
  void drop_layers(const std::function<uint64_t()>& bytes_wanted,
                   const std::function<std::vector<VmId>()>& running);
  void fetch_layers(const std::vector<std::string>& tops, const SpaceClaimer& claim_space);

  void describe(api::BucketStatus::Builder status) const;
  void describe(const VmId& id, api::VmCopy::Builder copy) const;

  [[nodiscard]] Bucket& bucket() { return bucket_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Chore {
    bool is_thorough = false;
    Backlog::Done done;
  };

  void run();
  void wait_to_join();
  void wait_for_work(std::chrono::milliseconds pause);
  bool work(std::vector<Chore>& chores);
  void reach(Bucket& bucket);
  Fate check_fate(Bucket& bucket);
  void set_problem(const std::string& problem);
  void hurry();
  void fail_waiters(std::vector<Chore> chores, const Failure& failure);

  Catalog& catalog_;
  const Options options_;
  const Key key_;
  Bucket bucket_;
  Bucket impatient_bucket_;  // It tries each request once.
  Standing standing_;
  Backlog backlog_;
  LayerCache cache_;

  std::mutex working_;  // For the sender, and these three.
  Sender sender_;
  enum class LogState { kUnknown, kIncomplete, kWhole } log_state_ = LogState::kUnknown;
  Clock::time_point next_check_;
  Clock::time_point next_sweep_;

  std::mutex dropping_;
  Clock::time_point next_drop_;
  std::atomic<bool> may_drop_more_ = true;

  mutable std::mutex mutex_;
  std::condition_variable_any woken_;
  std::string problem_;
  std::string checkpoint_problem_;
  bool has_news_ = false;
  bool is_awaited_ = false;
  std::vector<Chore> chores_;

  std::thread thread_;
};

}  // namespace ramet::storage
