#include "ramet/cluster/peers/members.h"

#include <kj/debug.h>

#include <algorithm>

#include "ramet/storage/catalog/record_codec.h"
#include "ramet/storage/catalog/shared_keys.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

namespace shared_keys = storage::shared_keys;

constexpr size_t kMaxStrangers = 128;  // Connections that have yet to show a certificate.
constexpr int kBeatsPerDeadline = 5;
constexpr auto kRedialPause = 250 * kj::MILLISECONDS;

}  // namespace

struct Members::Link {
  Link(std::string id, peer::Peer::Client theirs, kj::TimePoint now,
       kj::Own<kj::PromiseFulfiller<void>> cutter)
      : node(std::move(id)), peer(kj::mv(theirs)), heard(now), cut(kj::mv(cutter)) {}
  Link(const Link&) = delete;
  ~Link() { fail_requests(); }

  void fail_requests() {
    requests.cancel(
        to_exception({ErrorCode::UNAVAILABLE,
                      concat("the connection with ", node, " broke; the request may have taken effect")}));
  }

  std::string node;
  peer::Peer::Client peer;
  kj::TimePoint heard;
  kj::Own<kj::PromiseFulfiller<void>> cut;
  std::optional<Member::Heartbeat> heartbeat;
  Member::Address address;
  kj::Canceler requests;  // To its actors.
};

// The first call gives a connection its role, and the connection ends with that.
class Members::Port final : public peer::Port::Server {
 public:
  Port(Members& members, kj::Own<kj::PromiseFulfiller<kj::Promise<void>>> role)
      : members_(members), role_(kj::mv(role)) {}

 private:
  kj::Promise<void> meet(MeetContext context) override {
    const auto params = context.getParams();
    members_.require_own_version(params.getNode(), params.getVersion());
    auto actors = kj::heap<SinkStream>();
    context.getResults().setVersion(peer::PROTOCOL_VERSION);
    context.getResults().setNode(members_.self());
    context.getResults().setPeer(members_.own_);
    context.getResults().setActors(actors->take_sink());
    actors->join(params.getActors(), kj::READY_NOW);
    role_->fulfill(members_.keep_link(params.getNode(), params.getPeer(), kj::mv(actors), false));
    return kj::READY_NOW;
  }

  kj::Promise<void> receiver(ReceiverContext context) override {
    if (view(context.getParams().getTarget()) != members_.self()) {
      fail(ErrorCode::UNAVAILABLE, "another node, ", members_.self(), ", answers at the target's address");
    }
    context.getResults().setReceiver(members_.make_receiver_());
    role_->fulfill(members_.when_lost(context.getParams().getSource()));
    return kj::READY_NOW;
  }

  Members& members_;
  kj::Own<kj::PromiseFulfiller<kj::Promise<void>>> role_;
};

Members::Members(Runtime& runtime, MutualTls& tls, Mirror& mirror, const TcpAddress& listen)
    : runtime_(runtime),
      catalog_(runtime.services().catalog),
      log_(*runtime.services().log),
      timer_(runtime.timer()),
      patience_(runtime.services().settings.deadlines.peer),
      tls_(tls),
      mirror_(mirror),
      listener_(wrap_listener(runtime.host().io, bind_tcp(listen))),
      member_(runtime,
              [&thread = runtime.io_thread(), alive = alive_](const auto& heartbeat, const auto& address) {
                thread.post([alive, heartbeat, address](kj::AsyncIoContext& /*io*/) {
                  if (*alive != nullptr) {
                    (*alive)->hear(heartbeat, address);
                  }
                });
              }) {}

Members::~Members() {
  *alive_ = nullptr;
}

Async<void> Members::run(peer::Peer::Client own, ReceiverFactory make_receiver) {
  own_ = kj::mv(own);
  make_receiver_ = std::move(make_receiver);
  own_heartbeat_ = co_await runtime_.ask_node<api::NodeInfo>(Message<msg::DescribeNode>());
  kj::TaskSet tasks(ignore_failures());
  tasks_ = &tasks;
  KJ_DEFER(tasks_ = nullptr);
  tasks.add(beat());
  tasks.add(follow_own_load());
  tasks.add(follow_records());
  auto accepting = accept_all(*listener_, timer_, log_, [this](MutualTls::Stream plain) {
    if (strangers_ < kMaxStrangers) {
      tasks_->add(accept(kj::mv(plain)));
    }
  });
  co_await kj::mv(accepting);
}

kj::Promise<void> Members::when_met() {
  const bool has_met =
      own_heartbeat_ && std::ranges::all_of(records_, [this](const auto& entry) {
        return is_reachable(entry.first) || (mirror_.is_connected() && !has_lease(entry.first));
      });
  return has_met ? kj::READY_NOW : changed_.wait().then([this] { return when_met(); });
}

std::vector<std::string> Members::reachable() const {
  std::vector<std::string> nodes;
  for (const auto& entry : records_) {
    if (is_reachable(entry.first)) {
      nodes.push_back(entry.first);
    }
  }
  return nodes;
}

bool Members::is_draining(const std::string& node) const {
  return !records_.contains(node) || records_.at(node)->getDraining();
}

bool Members::is_drained(const std::string& node) const {
  return !records_.contains(node) || catalog_.shared(concat(shared_keys::kDrained, node));
}

void Members::require_lease(const std::string& node) const {
  mirror_.require_etcd();
  require_reachable(node);
  if (!has_lease(node)) {
    fail(ErrorCode::UNAVAILABLE, "this needs etcd, which ", node, " doesn't reach; try again");
  }
}

bool Members::has_lease(const std::string& node) const {
  return mirror_.is_connected() && catalog_.shared(concat(shared_keys::kAlive, node));
}

std::optional<Member::Heartbeat> Members::heartbeat(const std::string& node) const {
  if (node != self()) {
    return links_.contains(node) ? links_.at(node)->heartbeat : std::nullopt;
  }
  return own_heartbeat_ && drain_ ? own_heartbeat_->with([this](auto root) { root.setDrain(**drain_); })
                                  : own_heartbeat_;
}

void Members::require_reachable(const std::string& node) const {
  if (is_reachable(node)) {
    return;
  }
  if (!records_.contains(node)) {
    fail(ErrorCode::NOT_FOUND, "there is no node '", printable(node), "'; `ramet nodes` lists them");
  }
  fail(ErrorCode::UNAVAILABLE, node, " is unreachable", refusal_of(node));
}

void Members::require_own_version(const std::string& node, uint32_t version) {
  if (version == peer::PROTOCOL_VERSION) {
    refusals_.erase(node);
    return;
  }
  const std::string refusal =
      concat(printable(node), " speaks version ", version, " of the cluster's protocol, and ", self(),
             " version ", peer::PROTOCOL_VERSION, "; upgrade all nodes together");
  if (records_.contains(node) && std::exchange(refusals_[node], refusal) != refusal) {
    log_.error("{}", refusal);
  }
  fail(ErrorCode::INCOMPATIBLE, refusal);
}

kj::Promise<Envelope> Members::send(const std::string& node, const Envelope& request) {
  require_reachable(node);
  if (node == self()) {
    return runtime_.send(request);
  }
  Link& link = *links_.at(node);
  return link.requests.wrap(member_.send(link.address, request));
}

peer::Peer::Client Members::peer(const std::string& node) {
  require_reachable(node);
  return node == self() ? own_ : links_.at(node)->peer;
}

Async<std::shared_ptr<Members::TransferConnection>> Members::open_transfer(std::string node) {
  require_reachable(node);
  const auto transfer = std::make_shared<TransferConnection>();
  try {
    auto dialing = within(timer_, patience_, "no answer", tls_.dial(records_.at(node)->getAddress()));
    auto stream = co_await kj::mv(dialing);
    transfer->connection = Connection::plain(kj::mv(stream), nullptr);
  } catch (...) {
    fail(ErrorCode::UNAVAILABLE, "cannot connect to ", node, ": ", current_failure().message);
  }
  transfer->watch =
      when_lost(node).then([lost = transfer.get()] { lost->connection = nullptr; }).eagerlyEvaluate(nullptr);
  auto request = transfer->connection->peer<peer::Port>().receiverRequest();
  request.setSource(self());
  request.setTarget(node);
  auto response = co_await request.send();
  transfer->receiver = response.getReceiver();
  co_return transfer;
}

void Members::refresh() {
  records_.clear();
  for (const auto& [key, value] : catalog_.all_shared(shared_keys::kMembers)) {
    records_.emplace(key.substr(shared_keys::kMembers.size()), storage::decode<peer::Member>(key, value));
  }
  records_.try_emplace(self(), Record::build([this](auto root) { root.setId(self()); }));
  for (const auto& entry : records_) {
    if (tasks_ != nullptr && entry.first > self() && dialled_.insert(entry.first).second) {
      tasks_->add(keep_dialling(entry.first));
    }
  }
  changed_.notify();
}

Async<void> Members::accept(MutualTls::Stream plain) {
  auto securing =
      timer_.timeoutAfter(to_kj(patience_), tls_.accept(kj::mv(plain))).attach(counting(strangers_));
  auto stream = co_await kj::mv(securing);
  auto role = kj::newPromiseAndFulfiller<kj::Promise<void>>();
  peer::Port::Client port = kj::heap<Port>(*this, kj::mv(role.fulfiller));
  auto connection = Connection::plain(kj::mv(stream), capnp::Capability::Client(port));
  auto serving = connection->when_closed().exclusiveJoin(kj::mv(role.promise));
  co_await kj::mv(serving);
}

Async<void> Members::keep_dialling(std::string node) {
  KJ_DEFER(dialled_.erase(node));
  for (std::string last_cause; records_.contains(node);) {
    const std::optional<Failure> failure = co_await failure_in(dial(node));
    if (failure && std::exchange(last_cause, failure->message) != failure->message) {
      log_.warn("no connection with {}: {}", node, printable(failure->message));
    }
    auto pausing = timer_.afterDelay(kRedialPause).exclusiveJoin(mirror_.when_changed());
    co_await kj::mv(pausing);
  }
}

Async<void> Members::dial(std::string node) {
  auto dialing = within(timer_, patience_, "no answer", tls_.dial(records_.at(node)->getAddress()));
  auto stream = co_await kj::mv(dialing);
  auto connection = Connection::plain(kj::mv(stream), nullptr);
  auto actors = kj::heap<SinkStream>();
  auto request = connection->peer<peer::Port>().meetRequest();
  request.setNode(self());
  request.setPeer(own_);
  request.setVersion(peer::PROTOCOL_VERSION);
  request.setActors(actors->take_sink());
  auto meeting = within(timer_, patience_, "no answer", request.send().dropPipeline());
  auto met = co_await kj::mv(meeting);
  if (view(met.getNode()) != node) {
    fail(ErrorCode::UNAVAILABLE, view(met.getNode()), " answers at its address");
  }
  require_own_version(node, met.getVersion());
  actors->join(met.getActors(), kj::READY_NOW);
  auto linked = connection->when_closed().exclusiveJoin(keep_link(node, met.getPeer(), kj::mv(actors), true));
  co_await kj::mv(linked);
}

Async<void> Members::keep_link(std::string node, peer::Peer::Client theirs, kj::Own<SinkStream> actors,
                               bool has_dialled) {
  // CAF keeps one connection with a node, so the old one goes first.
  while (links_.contains(node)) {
    links_.at(node)->cut->fulfill();
    co_await changed_.wait();
  }
  auto cut = kj::newPromiseAndFulfiller<void>();
  Link link(node, kj::mv(theirs), timer_.now(), kj::mv(cut.fulfiller));
  links_.emplace(node, &link);
  KJ_DEFER(links_.erase(node); changed_.notify();
           if (link.heartbeat) { log_.warn("{} is unreachable", node); });

  auto sockets = make_socket_pair();
  (member_.*(has_dialled ? &Member::dial : &Member::answer))(std::move(sockets.second));
  auto socket = wrap_socket(*runtime_.host().io.lowLevelProvider, std::move(sockets.first));
  auto joined =
      join_streams(*socket, *actors, [] { return kj::READY_NOW; }).exclusiveJoin(kj::mv(cut.promise));
  co_await kj::mv(joined);
}

kj::Promise<void> Members::when_lost(const std::string& node) {
  return links_.contains(node) ? changed_.wait().then([this, node] { return when_lost(node); })
                               : kj::READY_NOW;
}

Async<void> Members::follow_records() {
  for (;;) {
    refresh();
    co_await mirror_.when_changed();
  }
}

Async<void> Members::follow_own_load() {
  for (;;) {
    co_await timer_.afterDelay(to_kj(patience_ / kBeatsPerDeadline));
    try {
      own_heartbeat_ = co_await runtime_.ask_node<api::NodeInfo>(Message<msg::DescribeNode>());
    } catch (const kj::Exception&) {
      // The last one will do.
    }
  }
}

// It doesn't wait for the node's actor, which may be waiting for the disk.
Async<void> Members::beat() {
  for (;;) {
    member_.beat(heartbeat(self()).value_or(Member::Heartbeat()));
    for (const auto& entry : links_) {
      if (timer_.now() - entry.second->heard > to_kj(patience_)) {
        entry.second->cut->fulfill();
      }
    }
    co_await timer_.afterDelay(to_kj(patience_ / kBeatsPerDeadline));
  }
}

void Members::hear(const Member::Heartbeat& heartbeat, const Member::Address& address) {
  const auto found = links_.find(heartbeat->getId());
  if (found == links_.end()) {
    return;
  }
  found->second->heard = timer_.now();
  // A late heartbeat of the last connection has an address that leads nowhere.
  if (std::exchange(found->second->address, address) != address) {
    found->second->fail_requests();
  }
  if (!std::exchange(found->second->heartbeat, heartbeat)) {
    log_.info("{} is reachable", found->first);
    changed_.notify();
  }
}

}  // namespace ramet
