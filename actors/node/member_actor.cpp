#include "ramet/actors/node/member_actor.h"

#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/scribe_impl.hpp>
#include <caf/send.hpp>
#include <mutex>

#include "ramet/actors/core/messaging.h"

namespace ramet {
namespace {

using Beat = caf::atom_constant<caf::atom("beat")>;
using Ping = caf::atom_constant<caf::atom("ping")>;
using Pong = caf::atom_constant<caf::atom("pong")>;

// Between nodes, a heartbeat is the bytes of its struct.
using MemberActor = caf::typed_actor<caf::reacts_to<Ping, std::string>, caf::reacts_to<Pong, std::string>,
                                     caf::reacts_to<Beat, std::string>,
                                     caf::reacts_to<caf::connect_atom, caf::io::scribe_ptr>>;

// CAF tells the actors of one node apart by a port, which here is only a number.
constexpr uint16_t kPort = 1;

// TLS ends in the node's I/O thread, so CAF gets a socket that has no address.
class TunnelScribe final : public caf::io::network::scribe_impl {
 public:
  using scribe_impl::scribe_impl;

  [[nodiscard]] std::string addr() const override { return "tunnel"; }
  [[nodiscard]] uint16_t port() const override { return kPort; }
};

caf::io::scribe_ptr make_scribe(caf::actor_system& system, File socket) {
  socket.set_nonblocking();
  auto& multiplexer = dynamic_cast<caf::io::network::default_multiplexer&>(system.middleman().backend());
  return caf::make_counted<TunnelScribe>(multiplexer, socket.release());
}

caf::actor broker_of(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
}

// The actor may outlive its owner for a moment.
struct Listener {
  void hear(const std::string& bytes) {
    const std::lock_guard lock(mutex);
    try {
      if (on_heartbeat) {
        on_heartbeat(Member::Heartbeat::parse(bytes_of(std::string_view(bytes))));
      }
    } catch (const kj::Exception&) {
      // A node whose heartbeats are garbled counts as silent.
    }
  }

  std::mutex mutex;
  std::function<void(const Member::Heartbeat&)> on_heartbeat;
};

struct State {
  std::string own;
  std::map<caf::actor_addr, MemberActor> dialled;
};

MemberActor::behavior_type be_member(MemberActor::stateful_pointer<State> self,
                                     const std::shared_ptr<Listener>& listener) {
  self->set_down_handler([self](const caf::down_msg& down) { self->state.dialled.erase(down.source); });
  return {[self, listener](Ping, const std::string& theirs) {
            listener->hear(theirs);
            if (const auto sender = caf::actor_cast<MemberActor>(self->current_sender())) {
              self->send(sender, Pong::value, self->state.own);
            }
          },
          [listener](Pong, const std::string& theirs) { listener->hear(theirs); },
          [self](Beat, const std::string& own) {
            self->state.own = own;
            for (const auto& other : self->state.dialled) {
              self->send(other.second, Ping::value, own);
            }
          },
          [self](caf::connect_atom, const caf::io::scribe_ptr& scribe) {
            self->request(broker_of(self->system()), caf::infinite, caf::connect_atom::value, scribe, kPort)
                .then(
                    [self](const caf::node_id& /*node*/, const caf::strong_actor_ptr& published,
                           const std::set<std::string>& /*interface*/) {
                      if (const auto other = caf::actor_cast<MemberActor>(published)) {
                        self->monitor(other);
                        self->state.dialled[other.address()] = other;
                        self->send(other, Ping::value, self->state.own);
                      }
                    },
                    [](caf::error& /*its_silence_will_tell*/) {});
          }};
}

// A thread of ours that has used CAF keeps a reference to its logger, for which the system would wait.
void leave_caf() {
  caf::logger::set_current_actor_system(nullptr);
}

}  // namespace

struct Member::Handles {
  caf::actor_system& system;
  std::shared_ptr<Listener> listener;
  MemberActor actor;
  ActorCounts::Entry entry;
};

Member::Member(caf::actor_system& system, ActorCounts& actor_counts,
               std::function<void(const Heartbeat&)> on_heartbeat) {
  if (!system.has_middleman()) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "a node of a cluster needs an actor system that has loaded caf::io::middleman");
  }
  const auto listener = std::make_shared<Listener>();
  listener->on_heartbeat = std::move(on_heartbeat);
  handles_ = std::make_unique<Handles>(
      Handles{system, listener, system.spawn(be_member, listener), actor_counts.enter("member")});
  leave_caf();
}

Member::~Member() {
  const std::lock_guard lock(handles_->listener->mutex);
  handles_->listener->on_heartbeat = nullptr;
  caf::anon_send_exit(handles_->actor, caf::exit_reason::kill);
}

void Member::dial(File socket) {
  caf::anon_send(handles_->actor, caf::connect_atom::value, make_scribe(handles_->system, std::move(socket)));
}

void Member::answer(File socket) {
  caf::anon_send(broker_of(handles_->system), caf::publish_atom::value,
                 make_scribe(handles_->system, std::move(socket)), kPort,
                 caf::actor_cast<caf::strong_actor_ptr>(handles_->actor), std::set<std::string>());
}

void Member::beat(const Heartbeat& own) {
  caf::anon_send(handles_->actor, Beat::value, std::string(view(own.bytes())));
}

}  // namespace ramet
