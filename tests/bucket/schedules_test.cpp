// Three nodes use the real protocols of storage/bucket/protocol under seeded schedules. One is cut off from
// etcd, and perhaps from the bucket, and goes on writing. The other two both forget it. Requests fail, and
// some take effect long afterwards. etcd and the nodes' catalogs are models.
#include <deque>
#include <semaphore>
#include <thread>

#include "ramet/storage/bucket/protocol/standing.h"
#include "ramet/storage/bucket/protocol/sweep.h"
#include "ramet/tests/bucket/memory_store.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using storage::Standing;
using Entry = Message<records::Entry>;

constexpr std::chrono::seconds kTerm{20};  // Each turn takes a second.
constexpr const char* kVm = "vm-one";

// Runs threads one at a time, in an order that the seed decides.
class Scheduler {
 public:
  explicit Scheduler(uint64_t seed) : random_(seed) {}

  bool one_in(uint64_t count) { return random_() % count == 0; }
  uint64_t below(uint64_t count) { return random_() % count; }
  [[nodiscard]] Standing::Clock::time_point now() const { return now_; }

  void run(const std::vector<std::function<void()>>& bodies) {
    std::vector<std::jthread> threads;
    for (size_t index = 0; index < bodies.size(); ++index) {
      turns_.emplace_back();
      alive_.push_back(index);
    }
    threads.reserve(bodies.size());
    for (size_t index = 0; index < bodies.size(); ++index) {
      threads.emplace_back([this, index, &bodies] {
        turns_[index].ready.acquire();
        bodies[index]();
        std::erase(alive_, index);
        if (!alive_.empty()) {
          turns_[choose()].ready.release();
        }
      });
    }
    turns_[choose()].ready.release();
  }

  // Long stretches let one node get far ahead of another.
  void yield() {
    now_ += std::chrono::seconds(1);
    if (const size_t own = running_; one_in(stickiness_) && choose() != own) {
      turns_[running_].ready.release();
      turns_[own].ready.acquire();
    }
  }

  void sleep(Standing::Clock::duration time) {
    for (const auto end = now_ + time; now_ < end;) {
      yield();
    }
  }

 private:
  struct Turn {
    std::binary_semaphore ready{0};
  };

  size_t choose() { return running_ = alive_[below(alive_.size())]; }

  std::mt19937_64 random_;
  uint64_t stickiness_ = 2 + below(12);
  std::deque<Turn> turns_;
  std::vector<size_t> alive_;
  size_t running_ = 0;
  Standing::Clock::time_point now_;
};

// A step of the protocol that is left out, to show that the simulation would notice.
enum class Flaw { kNone, kNoFence, kNoWait, kNoLookForWarning };

struct Node {
  Node(storage::Writer name, std::shared_ptr<MemoryStore> store)
      : writer(std::move(name)), bucket(std::move(store), storage::Key(), 1) {}

  storage::Writer writer;
  storage::Bucket bucket;
  Standing standing{kTerm};
  std::optional<Entry> vm;  // Its version stands in `stateUnixNanos`, and its memory is one blob.
  std::string mark;
  uint64_t segments = 0;
  std::set<std::string> known_marks;
};

class World {
 public:
  World(uint64_t seed, Flaw flaw) : scheduler_(seed), flaw_(flaw) {
    for (const char* name : {"node-a_0", "node-b_0", "node-c_0"}) {
      const auto gate = [this, is_first = nodes_.empty()](const auto& effect, bool is_change) {
        pass(effect, is_change, is_first);
      };
      nodes_.push_back(std::make_unique<Node>(storage::Writer{marker_->getEra(), name},
                                              std::make_shared<MemoryStore>(objects_, gate)));
    }
  }

  // Returns what has gone wrong.
  std::string run() {
    Node& lost = *nodes_[0];
    lost.bucket.put(storage::kMarkerName, marker_.bytes());
    lost.vm = Entry::build([](auto root) { root.setSubject(kVm); });
    owner_ = lost.writer.name;
    write(lost);
    is_calm_ = false;
    scheduler_.run({[&] { live_cut_off(lost); }, [&] { forget_and_live(*nodes_[1]); },
                    [&] {
                      borrow_blob(*nodes_[2]);
                      forget_and_live(*nodes_[2]);
                    }});
    is_calm_ = true;
    std::ranges::for_each(late_, [](const auto& effect) { effect(); });
    check_end();
    return fault_;
  }

  [[nodiscard]] bool has_raced() const { return has_raced_; }

 private:
  void require(bool condition, const char* promise) {
    fault_ = condition || !fault_.empty() ? fault_ : promise;
  }

  void pass(const std::function<void()>& effect, bool is_change, bool is_of_lost_node) {
    if (is_calm_) {
      effect();
      return;
    }
    scheduler_.yield();
    if (!late_.empty() && scheduler_.one_in(30)) {
      late_.front()();
      late_.pop_front();
    }
    const bool is_cut = is_of_lost_node && cut_begins_ <= scheduler_.now() && scheduler_.now() < cut_ends_;
    if (!is_cut && !scheduler_.one_in(80)) {
      effect();
      scheduler_.yield();
      return;
    }
    if (is_change && !scheduler_.one_in(3)) {
      late_.push_back(effect);
    }
    fail(ErrorCode::UNAVAILABLE, "injected");
  }

  // Returns whether the work has succeeded.
  bool attempt(const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const kj::Exception& exception) {
      require(to_failure(exception).code != ErrorCode::CORRUPT, "nothing that is needed is missing");
      return false;
    }
  }

  static records::Blob::Reader blob_of(const Entry& entry) { return entry->getBootFiles()[0].getBlob(); }

  bool is_whole(const Entry& entry) {
    return objects_.contains(storage::names::part(view(blob_of(entry).getId()), 0));
  }

  static std::string hold(Node& node, records::Blob::Reader blob) {
    std::string mark = *node.known_marks.insert(storage::new_mark(node.writer, view(blob.getId()))).first;
    node.bucket.put_empty(mark);
    return mark;
  }

  void publish(Node& node, const Entry& entry) {
    const auto segment = storage::Segment::build([&](auto root) {
      root.setFirst(++node.segments);
      root.initEntries(1).setWithCaveats(0, *entry);
    });
    storage::append(node.bucket, marker_, node.writer.name, node.segments, segment);
    acknowledged_[node.writer.name] = entry->getStateUnixNanos();
    has_raced_ |= is_being_forgotten_ && &node == nodes_[0].get();
  }

  // The VM runs for a moment, and its new state is sent.
  void write(Node& node) {
    const Entry next = node.vm->with([&](auto root) {
      root.setStateUnixNanos(root.getStateUnixNanos() + 1);
      root.initBootFiles(1)[0].getBlob().setId(concat("blob-", ++blobs_));
    });
    const std::string mark = hold(node, blob_of(next));
    node.bucket.put(storage::names::part(view(blob_of(next).getId()), 0), {});
    publish(node, next);
    const Entry old = std::exchange(node.vm, next).value();
    const std::string old_mark = std::exchange(node.mark, mark);
    storage::remove_segments_before(node.bucket, node.writer, node.segments);
    if (!old_mark.empty()) {
      storage::let_go(node.bucket, view(blob_of(old).getId()), {old_mark});
    }
  }

  [[nodiscard]] bool runs_vm(const Node& node) const {
    return node.vm && node.standing.doubt(scheduler_.now()).empty();
  }

  void live_cut_off(Node& node) {
    for (int round = 0; round < 8 && node.vm; ++round) {
      attempt([&] {
        const auto asked = scheduler_.now();
        const storage::Fate fate = storage::fate_of(node.bucket, marker_, node.writer.name);
        if (fate == storage::Fate::kActive) {
          node.standing.vouch(asked);
          write(node);
        } else if (node.standing.revoke("forgotten"); fate == storage::Fate::kRetired) {
          node.vm.reset();
        }
      });
    }
  }

  // As the target of a migration does with a copy that the source may be letting go of.
  void borrow_blob(Node& node) {
    scheduler_.sleep(std::chrono::seconds(scheduler_.below(20)));
    const Entry hint = nodes_[0]->vm.value_or(Entry());
    attempt([&] {
      if (hint->hasSubject() && !hold(node, blob_of(hint)).empty() &&
          (flaw_ == Flaw::kNoLookForWarning ? storage::has_all_parts : storage::is_kept)(node.bucket,
                                                                                         blob_of(hint))) {
        borrowed_ = hint;
      }
    });
  }

  // The steps of cluster/moving/forgetting.h.
  void forget(Node& heir) {
    const std::string lost = nodes_[0]->writer.name;
    is_being_forgotten_ = true;
    if (flaw_ != Flaw::kNoFence) {
      storage::fence(heir.bucket, lost);
    }
    scheduler_.sleep(flaw_ == Flaw::kNoWait ? Standing::Clock::duration() : Standing::time_to_stop(kTerm));
    storage::Entries latest;
    storage::read_logs(heir.bucket, storage::refuse_damage, [&](const storage::Log& log) {
      std::ranges::for_each(log.entries,
                            [&](const auto& each) { storage::keep_latest(latest, each.second); });
    });
    if (owner_ == lost) {
      const Entry found = latest.at(kVm);
      const std::string mark = hold(heir, blob_of(found));
      if (owner_ == lost) {
        owner_ = heir.writer.name;
        require(!runs_vm(*nodes_[0]), "a VM never runs in two places");
        rescued_version_ = found->getStateUnixNanos();
        heir.mark = mark;
        heir.vm = found.with([](auto root) { root.setGeneration(storage::kGenerationsOfRescue); });
      }
    }
    if (heir.vm) {
      require(is_whole(*heir.vm), "a rescued VM is whole");
      publish(heir, *heir.vm);
    }
    if (acknowledged_.contains(owner_) && owner_ != lost) {
      storage::retire(heir.bucket, lost);
    }
  }

  void sweep(Node& node) {
    storage::sweep_logs(node.bucket, marker_, node.writer.name);
    const auto knows = [&](const std::string& /*blob*/, const std::string& mark) {
      return node.known_marks.contains(mark);
    };
    storage::sweep_blobs(node.bucket, {marker_, node.writer.name, knows});
  }

  void forget_and_live(Node& node) {
    scheduler_.sleep(std::chrono::seconds(scheduler_.below(40)));
    while (fault_.empty() && !attempt([&] { forget(node); })) {
    }
    attempt([&] { sweep(node); });
    if (node.vm) {
      attempt([&] { write(node); });
    }
    require(!runs_vm(*nodes_[0]), "a VM never runs in two places");
  }

  void check_end() {
    require(rescued_version_ >= acknowledged_.at(nodes_[0]->writer.name),
            "nothing that was acknowledged is lost");
    storage::Entries latest;
    attempt([&] {
      sweep(*nodes_[1]);
      storage::read_logs(nodes_[1]->bucket, storage::refuse_damage, [&](const storage::Log& log) {
        std::ranges::for_each(log.entries,
                              [&](const auto& each) { storage::keep_latest(latest, each.second); });
      });
    });
    const Entry last = latest[kVm];
    require(last->getGeneration() > 0 && last->getStateUnixNanos() >= acknowledged_[owner_] && is_whole(last),
            "the VM's history goes on only with its new owner");
    require(!borrowed_ || is_whole(*borrowed_), "a blob that is held is not collected");
  }

  Scheduler scheduler_;
  Flaw flaw_;
  storage::Marker marker_ = storage::first_marker("cluster");
  Objects objects_;
  std::deque<std::function<void()>> late_;
  std::vector<std::unique_ptr<Node>> nodes_;
  bool is_calm_ = true;
  Standing::Clock::time_point cut_begins_{std::chrono::seconds(scheduler_.below(200))};
  Standing::Clock::time_point cut_ends_ = cut_begins_ + std::chrono::seconds(scheduler_.below(40));

  std::string owner_;  // In etcd.
  bool is_being_forgotten_ = false;
  std::map<std::string, int64_t> acknowledged_;
  int64_t rescued_version_ = 0;
  std::optional<Entry> borrowed_;
  uint64_t blobs_ = 0;
  bool has_raced_ = false;
  std::string fault_;
};

TEST_CASE("In 10,000 schedules with a node that is only cut off, no VM has two writers and nothing is lost") {
  size_t races = 0;
  for (uint64_t seed = 0; seed < 10'000; ++seed) {
    World world(seed, Flaw::kNone);
    const std::string broken_promise = world.run();
    races += world.has_raced() ? 1 : 0;
    if (!broken_promise.empty()) {
      FAIL("seed " << seed << " breaks this: " << broken_promise);
    }
  }
  CHECK(races > 100);
}

TEST_CASE("The simulation finds the fault of a protocol that lacks a step") {
  const Flaw flaw = GENERATE(Flaw::kNoFence, Flaw::kNoWait, Flaw::kNoLookForWarning);
  uint64_t seed = 0;
  while (seed < 10'000 && World(seed, flaw).run().empty()) {
    ++seed;
  }
  CAPTURE(flaw);
  CHECK(seed < 10'000);
}

}  // namespace
}  // namespace ramet::testing
