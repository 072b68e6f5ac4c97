// Runs the real hand-over protocol against a simulated ledger, network and disks, under seeded schedules in
// which messages are late or lost, and nodes crash.

#include "ramet/cluster/peers/two_phase_commit.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

class Simulation final : public Ledger {
 public:
  enum class Flaw { kNone, kClosingDoesNotAbort };

  Simulation(kj::WaitScope& scope, uint64_t seed, Flaw flaw)
      : scope_(scope),
        random_(seed),
        flaw_(flaw),
        nodes_(2 + random_() % 2),
        fault_percent_(random_() % 4 * 8) {
    nodes_[0].state = State::kRunning;
  }

  // Returns what went wrong, if anything.
  std::string run() {
    begin();
    for (int step = 0; scope_.poll(), !pending_.empty(); ++step) {
      if (step == kStepsWithFaults) {
        fault_percent_ = 0;
      }
      if (happens()) {
        disturb();
      }
      std::swap(pending_[random_() % pending_.size()], pending_.back());
      const std::function<void()> action = std::move(pending_.back());
      pending_.pop_back();
      action();
      if (nodes_[0].state == State::kRunning && count(State::kRunning) > 1) {
        return "it ran on the source and on a target";
      }
    }
    return judge();
  }

  [[nodiscard]] bool has_moved() const { return has_moved_; }
  [[nodiscard]] bool was_in_doubt() const { return was_in_doubt_; }

 private:
  enum class State { kNothing, kInHandover, kRunning };

  struct Node {
    State state = State::kNothing;  // On its disk.
    uint64_t life = 0;
    bool has_receiver = true;
    std::unique_ptr<kj::TaskSet> work = std::make_unique<kj::TaskSet>(ignore_failures());
  };

  static constexpr int kStepsWithFaults = 200;

  void begin() {
    Handover handover{"move", {}};
    std::vector<Party> parties;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      handover.nodes.push_back(concat(index));
      parties.push_back(
          {[=, this] { return done(send<bool>([=, this] { return prepare(index); }, index > 0)); },
           [=, this](std::optional<Verdict> verdict) { return tell(index, verdict); }});
    }
    nodes_[0].work->add(
        hand_over(*this, handover, parties).then([this] { has_succeeded_ = true; }).attach(kj::defer([this] {
          for (size_t index = 1; index < nodes_.size(); ++index) {
            pending_.emplace_back([=, this] { drop_receiver(index); });
          }
        })));
  }

  bool prepare(size_t index) {
    if (!nodes_[index].has_receiver) {
      fail(ErrorCode::UNAVAILABLE, "the connection is gone");
    }
    nodes_[index].state = State::kInHandover;
    return true;
  }

  kj::Promise<void> tell(size_t index, std::optional<Verdict> verdict) {
    was_in_doubt_ |= !verdict;
    if (index == 0) {
      begin_settling(0, verdict);
      return kj::READY_NOW;
    }
    return done(send<bool>([=, this] {
      if (std::exchange(nodes_[index].has_receiver, false)) {
        begin_settling(index, verdict);
      }
      return true;
    }));
  }

  void drop_receiver(size_t index) {
    if (std::exchange(nodes_[index].has_receiver, false) && nodes_[index].state == State::kInHandover) {
      begin_settling(index, std::nullopt);
    }
  }

  void begin_settling(size_t index, std::optional<Verdict> verdict) {
    const auto carry_out = [=, this](Verdict known) {
      return done(send<bool>([=, this, life = nodes_[index].life] {
        if (Node& node = nodes_[index]; node.life == life && node.state == State::kInHandover) {
          node.state = (known == Verdict::COMMITTED) == (index > 0) ? State::kRunning : State::kNothing;
        }
        return true;
      }));
    };
    const auto pause = [this] { return done(send<bool>([] { return true; }, false)); };
    nodes_[index].work->add(settle(*this, "move", {concat(index), carry_out, pause}, verdict));
  }

  void disturb() {
    const size_t index = random_() % nodes_.size();
    if (const uint64_t kind = random_() % 3; kind == 0) {
      is_open_ = false;  // The source's lease has expired.
    } else if (kind == 1 && index > 0) {
      drop_receiver(index);
    } else {
      Node& node = nodes_[index];
      node.work = std::make_unique<kj::TaskSet>(ignore_failures());
      node.has_receiver = false;
      ++node.life;
      if (node.state == State::kInHandover) {
        begin_settling(index, std::nullopt);
      }
    }
  }

  // The effect and the answer each come at a time of their own. If it may fail, that can be before the
  // effect, after it, or in its place.
  template <typename Value>
  kj::Promise<Value> send(std::function<Value()> effect, bool may_fail = true) {
    auto pair = kj::newPromiseAndFulfiller<Value>();
    const auto caller = std::make_shared<kj::Own<kj::PromiseFulfiller<Value>>>(kj::mv(pair.fulfiller));
    const auto refuse = [caller] { (*caller)->reject(to_exception({ErrorCode::UNAVAILABLE, "no answer"})); };
    const bool fails = may_fail && happens();
    if (fails) {
      pending_.emplace_back(refuse);
    }
    if (!fails || random_() % 2 == 0) {
      pending_.emplace_back([=, this] {
        if (!failure_of([&] {
               pending_.emplace_back([caller, fails, value = effect()]() mutable {
                 if (!fails) {
                   (*caller)->fulfill(kj::mv(value));
                 }
               });
             }).message.empty()) {
          refuse();
        }
      });
    }
    return kj::mv(pair.promise);
  }

  kj::Promise<void> open(const std::string& /*id*/) override {
    return done(send<bool>([this] { return is_open_ = true; }));
  }

  kj::Promise<bool> is_open(const std::string& /*id*/) override {
    return send<bool>([this] { return is_open_; });
  }

  kj::Promise<bool> commit(const Handover& handover) override {
    return send<bool>([this, handover] {
      if (!std::exchange(is_open_, false)) {
        return false;
      }
      committed_.insert(handover.nodes.begin(), handover.nodes.end());
      return has_moved_ = true;
    });
  }

  kj::Promise<Verdict> close(const std::string& /*id*/, const std::string& node) override {
    return send<Verdict>([this, node] {
      is_open_ &= flaw_ == Flaw::kClosingDoesNotAbort;
      return committed_.contains(node) ? Verdict::COMMITTED : Verdict::ABORTED;
    });
  }

  kj::Promise<void> forget(const std::string& /*id*/, const std::string& node) override {
    return done(send<bool>([this, node] {
      committed_.erase(node);
      return is_open_ = false;
    }));
  }

  bool happens() { return random_() % 100 < fault_percent_; }

  [[nodiscard]] size_t count(State state) const { return std::ranges::count(nodes_, state, &Node::state); }

  [[nodiscard]] std::string judge() const {
    if (count(State::kInHandover) > 0) {
      return "a prepared hand-over was never settled";
    }
    if ((nodes_[0].state == State::kRunning) == has_moved_ ||
        count(State::kRunning) != (has_moved_ ? nodes_.size() - 1 : 1)) {
      return "it was lost, or is not where the ledger says";
    }
    return has_succeeded_ && !has_moved_ ? "a failure was reported as a success" : "";
  }

  kj::WaitScope& scope_;
  std::mt19937_64 random_;
  Flaw flaw_;
  std::vector<std::function<void()>> pending_;
  std::vector<Node> nodes_;
  uint64_t fault_percent_;
  bool is_open_ = false;
  std::set<std::string> committed_;
  bool has_moved_ = false;
  bool has_succeeded_ = false;
  bool was_in_doubt_ = false;
};

constexpr uint64_t kSchedules = 10'000;

TEST_CASE("A hand-over neither loses nor doubles what it moves, under 10,000 schedules") {
  kj::EventLoop loop;
  kj::WaitScope scope(loop);
  uint64_t moved = 0;
  uint64_t in_doubt = 0;
  for (uint64_t seed = 0; seed < kSchedules; ++seed) {
    Simulation simulation(scope, seed, Simulation::Flaw::kNone);
    if (const std::string fault = simulation.run(); !fault.empty()) {
      FAIL("seed " << seed << ": " << fault);
    }
    moved += simulation.has_moved() ? 1 : 0;
    in_doubt += simulation.was_in_doubt() ? 1 : 0;
  }
  CHECK(moved > kSchedules / 4);
  CHECK(moved < kSchedules * 3 / 4);
  CHECK(in_doubt > kSchedules / 100);
}

TEST_CASE("The simulation of hand-overs finds a ledger that breaks its promise") {
  kj::EventLoop loop;
  kj::WaitScope scope(loop);
  uint64_t seed = 0;
  while (seed < kSchedules && Simulation(scope, seed, Simulation::Flaw::kClosingDoesNotAbort).run().empty()) {
    ++seed;
  }
  CHECK(seed < kSchedules);
}

}  // namespace
}  // namespace ramet::testing
