// The other nodes, and this one's connection with each. Of two nodes, the one with the lower id dials. A node
// is reachable from its first heartbeat until it has been silent for deadlines.peer, which breaks all calls
// to it.
#pragma once

#include "ramet/actors/node/member_actor.h"
#include "ramet/cluster/peers/mirror.h"
#include "ramet/schema/peer.capnp.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {

class Members {
 public:
  using Record = Message<peer::Member>;
  using ReceiverFactory = std::function<peer::TransferReceiver::Client()>;

  // A connection for stored bytes.
  struct TransferConnection {
    kj::Own<Connection> connection;
    peer::TransferReceiver::Client receiver = nullptr;
    kj::Promise<void> watch = nullptr;
  };

  Members(Runtime& runtime, MutualTls& tls, Mirror& mirror, const TcpAddress& listen);
  ~Members();

  // Never ends. Dropping the promise closes every connection.
  Async<void> run(peer::Peer::Client own, ReceiverFactory make_receiver);

  // Until all who have a lease are reachable, or have had their time.
  kj::Promise<void> when_met();

  [[nodiscard]] const std::string& self() const { return catalog_.node_id(); }
  [[nodiscard]] const std::map<std::string, Record>& all() const { return records_; }
  [[nodiscard]] std::vector<std::string> reachable() const;  // With this one.
  [[nodiscard]] bool is_reachable(const std::string& node) const { return heartbeat(node).has_value(); }
  [[nodiscard]] bool is_draining(const std::string& node) const;
  [[nodiscard]] bool is_drained(const std::string& node) const;  // Or removed.
  [[nodiscard]] bool has_lease(const std::string& node) const;
  // What follows "is unreachable": why the node was turned away, or else what the user can do.
  [[nodiscard]] std::string refusal_of(const std::string& node) const {
    return refusals_.contains(node)
               ? ": " + refusals_.at(node)
               : "; start it again, or if it is lost for good, see `ramet forget --help`";
  }

  // The heartbeats carry this to the other nodes.
  void set_drain_progress(std::optional<Message<api::DrainProgress>> progress) {
    drain_ = std::move(progress);
  }

  [[nodiscard]] std::optional<Member::Heartbeat> heartbeat(const std::string& node) const;

  // These throw `notFound` for a stranger, and else `unavailable`.
  void require_reachable(const std::string& node) const;
  void require_lease(const std::string& node) const;
  peer::Peer::Client peer(const std::string& node);

  // A request to one of a node's actors, through CAF. It fails with `unavailable` when the node is lost.
  kj::Promise<Envelope> send(const std::string& node, const Envelope& request);

  // Yields what each node answers, or else what `absent` does for one that is unreachable.
  template <typename Value>
  kj::Promise<kj::Array<Value>> ask_each(
      const std::function<kj::Promise<Value>(const std::string&)>& ask,
      const std::function<kj::Promise<Value>(const std::string&)>& absent) {
    auto answers = kj::heapArrayBuilder<kj::Promise<Value>>(records_.size());
    for (const auto& entry : records_) {
      answers.add(kj::evalNow([&] {
                    return ask(entry.first);
                  }).catch_([absent, node = entry.first](kj::Exception&& failure) -> kj::Promise<Value> {
        return to_failure(failure).code == ErrorCode::UNAVAILABLE ? absent(node) : kj::mv(failure);
      }));
    }
    return kj::joinPromises(answers.finish());
  }

  Async<std::shared_ptr<TransferConnection>> open_transfer(std::string node);

  // Reads the members' records anew.
  void refresh();
  kj::Promise<void> when_changed() { return changed_.wait(); }

 private:
  class Port;
  struct Link;

  Async<void> accept(MutualTls::Stream plain);
  Async<void> keep_dialling(std::string node);
  Async<void> dial(std::string node);
  Async<void> keep_link(std::string node, peer::Peer::Client theirs, kj::Own<SinkStream> actors,
                        bool has_dialled);
  kj::Promise<void> when_lost(const std::string& node);
  Async<void> follow_records();
  Async<void> follow_own_load();
  Async<void> beat();
  void hear(const Member::Heartbeat& heartbeat, const Member::Address& address);

  // Throws `incompatible` unless the node speaks this one's version of the protocol.
  void require_own_version(const std::string& node, uint32_t version);

  Runtime& runtime_;
  const storage::Catalog& catalog_;
  spdlog::logger& log_;
  kj::Timer& timer_;
  std::chrono::milliseconds patience_;
  MutualTls& tls_;
  Mirror& mirror_;
  kj::Own<kj::ConnectionReceiver> listener_;
  std::shared_ptr<Members*> alive_ = std::make_shared<Members*>(this);
  Member member_;

  peer::Peer::Client own_ = nullptr;
  ReceiverFactory make_receiver_;
  std::optional<Member::Heartbeat> own_heartbeat_;
  std::map<std::string, Record> records_;
  std::map<std::string, Link*> links_;
  std::set<std::string> dialled_;
  std::map<std::string, std::string> refusals_;  // Why these nodes were last turned away.
  size_t strangers_ = 0;
  std::optional<Message<api::DrainProgress>> drain_;
  Condition changed_;
  kj::TaskSet* tasks_ = nullptr;
};

}  // namespace ramet
