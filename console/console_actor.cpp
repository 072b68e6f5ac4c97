#include "ramet/console/console_actor.h"

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <set>

#include "ramet/actors/core/mailbox.h"
#include "ramet/actors/core/messaging.h"
#include "ramet/actors/fleet/hub.h"
#include "ramet/console/fleet_index.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet::console {
namespace {

// So that the first table doesn't wait for a large page.
constexpr uint32_t kFirstPageSize = 200;

using Questions = caf::typed_actor<Answers<Model::OverviewParams, Model::OverviewResults>,        //
                                   Answers<Model::VmsParams, Model::VmsResults>,                  //
                                   Answers<Model::TreesParams, Model::TreesResults>,              //
                                   Answers<Model::TreeParams, Model::TreeResults>,                //
                                   Answers<Model::SnapshotsParams, Model::SnapshotsResults>,      //
                                   Answers<Model::HistoryParams, Model::HistoryResults>,          //
                                   Answers<Model::AwaitChangeParams, Model::AwaitChangeResults>,  //
                                   Answers<Model::TickParams, Model::TickResults>>;
using ConsoleActor =
    Questions::extend<caf::reacts_to<Message<fleet::Events>>, caf::reacts_to<Message<Close>>>;

// A list can have the things of an unreachable node only while etcd answers for them.
bool can_list_all(fleet::Nodes::Reader nodes) {
  const auto members = items_of(nodes.getNodes());
  return std::ranges::all_of(members, &api::MemberInfo::Reader::getReachable) ||
         std::ranges::any_of(members, &api::MemberInfo::Reader::getReachesEtcd);
}

// The nodes, each with whether it is reachable.
std::map<std::string, bool> presence_of(fleet::Nodes::Reader nodes) {
  std::map<std::string, bool> presence;
  for (const auto node : nodes.getNodes()) {
    presence.emplace(node.getId(), node.getReachable());
  }
  return presence;
}

void ask_only_reachable_nodes(fleet::ListVms::Builder request) {
  std::vector<api::VmState> states;
  for (const auto state : capnp::Schema::from<api::VmState>().getEnumerants()) {
    states.push_back(static_cast<api::VmState>(state.getOrdinal()));
  }
  std::erase(states, api::VmState::UNREACHABLE);
  request.setStates(kj::arrayPtr(states.data(), states.size()));
}

class Console {
 public:
  Console(ConsoleActor::pointer self, fleet::FleetActor fleet) : self_(self), fleet_(std::move(fleet)) {}

  Task<Model::OverviewResults> handle(Message<Model::OverviewParams> /*request*/) {
    co_await when_primed();
    co_return Message<Model::OverviewResults>::build([&](auto results) {
      results.setNodes(nodes_->getNodes());
      results.setProblem(problem_);
      index_.fill(results);
    });
  }

  Task<Model::VmsResults> handle(Message<Model::VmsParams> request) {
    return query<Model::VmsResults>(request);
  }

  Task<Model::TreesResults> handle(Message<Model::TreesParams> request) {
    return query<Model::TreesResults>(request);
  }

  Task<Model::TreeResults> handle(Message<Model::TreeParams> request) {
    return query<Model::TreeResults>(request);
  }

  Task<Model::SnapshotsResults> handle(Message<Model::SnapshotsParams> request) {
    return query<Model::SnapshotsResults>(request);
  }

  Task<Model::HistoryResults> handle(Message<Model::HistoryParams> request) {
    return query<Model::HistoryResults>(request);
  }

  Task<Model::AwaitChangeResults> handle(Message<Model::AwaitChangeParams> request) {
    if (request->getRevision() == revision_ && !is_closed_) {
      const auto changing = next_change_->task();
      co_await changing;
    }
    co_return Message<Model::AwaitChangeResults>::build([&](auto results) {
      results.setRevision(revision_);
      results.setTicks(ticks_);
    });
  }

  Task<Model::TickResults> handle(Message<Model::TickParams> /*request*/) {
    ++ticks_;
    must_read_nodes_ = true;
    catch_up();
    note_change();
    co_return {};
  }

  // An event only says what to read again. Since one read follows another, the later is always the newer.
  void hear(const Message<fleet::Events>& batch) {
    const bool is_live = !live_ || self_->current_sender() == live_;
    for (const auto event : batch->getEvents()) {
      if (!is_live) {
        index_.remember(event);
      } else if (!is_id(RepositoryKind::kPrefix, view(event.getSubject()))) {
        stale_.insert(event.getSubject());
      }
    }
    is_live ? catch_up() : note_change();
  }

  // Events may have been lost.
  void start_over(const caf::down_msg& down) {
    if (down.source == live_ || down.source == past_) {
      for (caf::actor* subscription : {&live_, &past_}) {
        self_->send_exit(std::exchange(*subscription, nullptr), caf::exit_reason::user_shutdown);
      }
      index_.forget_events();
    }
  }

  void close() {
    is_closed_ = true;
    note_change();
  }

 private:
  struct Listing {
    bool has_vms = false;
    std::string cursor{};
  };

  template <typename Reply, typename Request>
  Task<Reply> ask(const Message<Request>& request) {
    return ramet::ask<Reply>(self_, fleet_, request);
  }

  template <typename Results, typename Params>
  Task<Results> query(Message<Params> request) {
    co_await when_primed();
    co_return Message<Results>::build([&](auto results) { index_.fill(*request, results); });
  }

  void note_change() {
    ++revision_;
    std::exchange(next_change_, std::make_unique<Completer<Done>>())->complete(Message<Done>());
  }

  // What fails is taken up at the next tick.
  void catch_up() {
    if (!is_reading_ && !is_closed_) {
      read_all();
    }
  }

  Task<Done> read_all() {
    is_reading_ = true;
    failure_.reset();
    while (!failure_ && (must_read_nodes_ || !live_ || !past_ || listing_ || !stale_.empty())) {
      const auto reading = read_next();
      failure_ = co_await reading.failure();
      problem_ = failure_ ? failure_->message : listing_ ? problem_ : "";
      note_change();
    }
    is_reading_ = false;
    co_return {};
  }

  Task<Done> read_next() {
    if (must_read_nodes_) {
      return read_nodes();
    }
    if (!live_) {
      begin_listing();
      return subscribe(Message<fleet::Subscribe>(), live_);
    }
    if (!stale_.empty() && is_primed_) {
      return read_stale();
    }
    if (listing_) {
      return read_page();
    }
    return subscribe(Message<fleet::Subscribe>::build([](auto root) { root.getFrom().setOldest(); }), past_);
  }

  Task<Done> when_primed() {
    while (!is_primed_) {
      if (failure_ || is_closed_) {
        fail(ErrorCode::UNAVAILABLE,
             "cannot list the fleet: ", failure_ ? failure_->message : "the console is closed");
      }
      const auto changing = next_change_->task();
      co_await changing;
    }
    co_return {};
  }

  Task<Done> subscribe(const Message<fleet::Subscribe>& request, caf::actor& subscription) {
    const auto completer = std::make_shared<Completer<Done>>();
    self_->request(fleet_, caf::infinite, request, caf::actor_cast<caf::actor>(self_))
        .then(
            [this, completer, &subscription](const fleet::Subscription& made) {
              subscription = made.actor;
              self_->monitor(subscription);
              completer->complete(Message<Done>());
            },
            [completer](caf::error& error) { completer->complete(from_caf(error)); });
    return completer->task();
  }

  void begin_listing() {
    listing_.emplace();
    index_.begin_listing();
  }

  // No event says that a node's VMs are unreachable, or back.
  Task<Done> read_nodes() {
    must_read_nodes_ = false;
    const auto nodes = co_await ask<fleet::Nodes>(Message<fleet::ListNodes>());
    if (presence_of(*nodes) != presence_of(*nodes_) || can_list_all(*nodes) != can_list_all(*nodes_)) {
      index_.mark_unreachable(presence_of(*nodes));
      begin_listing();
    }
    nodes_ = nodes;
    co_return {};
  }

  Task<Done> read_stale() {
    std::vector<std::string> ids;
    while (!stale_.empty() && ids.size() < api::MAX_PAGE_SIZE) {
      ids.push_back(std::move(stale_.extract(stale_.begin()).value()));
    }
    const auto describing = ask<fleet::Page>(
        Message<fleet::Describe>::build([&](auto root) { fill_texts(root.initIds(ids.size()), ids); }));
    if (co_await describing.failure()) {
      begin_listing();
    }
    const auto page = co_await describing;
    for (const std::string& id : ids) {
      index_.erase(id);
    }
    put(*page);
    co_return {};
  }

  Task<Done> read_page() {
    Listing& listing = listing_.value();
    const auto fill = [&](auto root) {
      root.setCursor(listing.cursor);
      root.setLimit(is_primed_ ? api::MAX_PAGE_SIZE : kFirstPageSize);
    };
    const auto fill_for_vms = [&](auto root) {
      fill(root);
      if (!can_list_all(*nodes_)) {
        ask_only_reachable_nodes(root);
      }
    };
    const auto asking = listing.has_vms ? ask<fleet::Page>(Message<fleet::ListSnapshots>::build(fill))
                                        : ask<fleet::Page>(Message<fleet::ListVms>::build(fill_for_vms));
    const auto page = co_await asking;
    put(*page);
    is_primed_ = true;
    listing.cursor = page->getNextCursor();
    if (listing.cursor.empty() && std::exchange(listing.has_vms, true)) {
      listing_.reset();
      index_.end_listing();
    }
    co_return {};
  }

  void put(fleet::Page::Reader page) {
    for (const auto vm : page.getVms()) {
      index_.put(vm);
    }
    for (const auto snapshot : page.getSnapshots()) {
      index_.put(snapshot);
    }
  }

  ConsoleActor::pointer self_;
  fleet::FleetActor fleet_;
  caf::actor live_;  // A subscription from before the listing on.
  caf::actor past_;  // One from the oldest event on, for the history.
  FleetIndex index_;
  Message<fleet::Nodes> nodes_;

  std::optional<Listing> listing_;
  std::set<std::string> stale_;
  bool must_read_nodes_ = false;
  bool is_reading_ = false;
  std::optional<Failure> failure_;  // Of the last read.

  std::string problem_;  // Its message stays until a listing is complete.

  bool is_primed_ = false;  // It has the first page.
  bool is_closed_ = false;
  uint64_t revision_ = 1;
  uint64_t ticks_ = 0;
  std::unique_ptr<Completer<Done>> next_change_ = std::make_unique<Completer<Done>>();
};

ConsoleActor::behavior_type be_console(ConsoleActor::pointer self, const fleet::FleetActor& fleet) {
  const auto console = std::make_shared<Console>(self, fleet);
  self->set_down_handler([console](caf::down_msg& down) { console->start_over(down); });
  console->handle(Message<Model::TickParams>());
  return handlers_for(
      Questions::signatures(), self, console,
      [console](const Message<fleet::Events>& batch) { console->hear(batch); },
      [console](const Message<Close>& /*request*/) { console->close(); });
}

class ModelServer final : public CancellableServer<Model> {
 public:
  ModelServer(caf::actor_system& system, fleet::Link::Dial dial)
      : mailbox_(system), fleet_(system, std::move(dial)), actor_(system.spawn(be_console, fleet_.fleet())) {}
  ModelServer(const ModelServer&) = delete;
  ~ModelServer() override { caf::anon_send(actor_, Message<Close>()); }

 private:
  kj::Promise<void> overview(OverviewContext context) override { return ask(context); }
  kj::Promise<void> vms(VmsContext context) override { return ask(context); }
  kj::Promise<void> trees(TreesContext context) override { return ask(context); }
  kj::Promise<void> tree(TreeContext context) override { return ask(context); }
  kj::Promise<void> snapshots(SnapshotsContext context) override { return ask(context); }
  kj::Promise<void> history(HistoryContext context) override { return ask(context); }
  kj::Promise<void> awaitChange(AwaitChangeContext context) override { return ask(context); }
  kj::Promise<void> tick(TickContext context) override { return ask(context); }

  template <typename Params, typename Results>
  kj::Promise<void> ask(capnp::CallContext<Params, Results> context) {
    return mailbox_.ask<Message<Results>>(actor_, Message<Params>(context.getParams()))
        .then([context](const Message<Results>& results) mutable { context.setResults(*results); });
  }

  Mailbox mailbox_;
  fleet::Actors fleet_;
  ConsoleActor actor_;
};

}  // namespace

Model::Client spawn_console(caf::actor_system& system, fleet::Link::Dial dial) {
  return kj::heap<ModelServer>(system, std::move(dial));
}

}  // namespace ramet::console
