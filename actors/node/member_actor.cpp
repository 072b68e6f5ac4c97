#include "ramet/actors/node/member_actor.h"

#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/scribe_impl.hpp>
#include <caf/send.hpp>
#include <mutex>

#include "ramet/actors/core/mailbox.h"
#include "ramet/actors/core/messaging.h"

namespace ramet {
namespace {

using Beat = caf::atom_constant<caf::atom("beat")>;
using Ping = caf::atom_constant<caf::atom("ping")>;
using Pong = caf::atom_constant<caf::atom("pong")>;

using Ask = caf::atom_constant<caf::atom("ask")>;

// Between nodes, a heartbeat or an envelope is the bytes of its struct. CAF sends another type only if it was
// registered before the actor system began, which a program that embeds a node need not have done.
using MemberActor = caf::typed_actor<caf::reacts_to<Ping, std::string>,                     //
                                     caf::reacts_to<Pong, std::string>,                     //
                                     caf::replies_to<Ask, std::string>::with<std::string>,  //
                                     caf::reacts_to<Beat, std::string>,                     //
                                     caf::reacts_to<caf::connect_atom, caf::io::scribe_ptr>>;

template <typename Struct>
Message<Struct> parse(const std::string& bytes) {
  return Message<Struct>::parse(bytes_of(std::string_view(bytes)));
}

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
struct Owner {
  void hear(const std::string& bytes, const caf::strong_actor_ptr& sender) {
    const std::lock_guard lock(mutex);
    try {
      if (runtime != nullptr && sender) {
        on_heartbeat(parse<api::NodeInfo>(bytes),
                     Member::Address(std::make_shared<caf::strong_actor_ptr>(sender), sender.get()));
      }
    } catch (const kj::Exception&) {
      // A node whose heartbeats are garbled counts as silent.
    }
  }

  void receive(const std::string& bytes, const Finish<Envelope>& finish) {
    const std::lock_guard lock(mutex);
    try {
      if (runtime == nullptr) {
        fail(ErrorCode::UNAVAILABLE, "the node is stopping");
      }
      runtime->receive(parse<msg::Envelope>(bytes), finish);
    } catch (...) {
      finish(current_failure());
    }
  }

  std::mutex mutex;
  Runtime* runtime = nullptr;
  Member::Listener on_heartbeat;
};

struct State {
  std::string own;
  std::map<caf::actor_addr, MemberActor> dialled;
};

MemberActor::behavior_type be_member(MemberActor::stateful_pointer<State> self,
                                     const std::shared_ptr<Owner>& owner) {
  self->set_down_handler([self](const caf::down_msg& down) { self->state.dialled.erase(down.source); });
  return {[self, owner](Ping, const std::string& theirs) {
            owner->hear(theirs, self->current_sender());
            if (const auto sender = caf::actor_cast<MemberActor>(self->current_sender())) {
              self->send(sender, Pong::value, self->state.own);
            }
          },
          [self, owner](Pong, const std::string& theirs) { owner->hear(theirs, self->current_sender()); },
          // CAF keeps an actor that has sent to another node until it quits, so the VM's own doesn't answer.
          [self, owner](Ask, const std::string& request) {
            auto promise = self->make_response_promise<std::string>();
            task_of<msg::Envelope>(self, [&](const Finish<Envelope>& finish) {
              owner->receive(request, finish);
            }).on_outcome([promise](const Outcome<Envelope>& reply) {
              deliver(promise, outcome_of([&] { return std::string(view(value_of(reply).bytes())); }));
            });
            return promise;
          },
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

}  // namespace

struct Member::Handles {
  Handles(caf::actor_system& actor_system, const std::shared_ptr<Owner>& shared, ActorCounts::Entry count)
      : system(actor_system),
        owner(shared),
        // It has a thread of its own, since all the scheduler's may be waiting for the disk.
        actor(system.spawn<caf::detached>(be_member, shared)),
        entry(std::move(count)),
        mailbox(system) {}

  caf::actor_system& system;
  std::shared_ptr<Owner> owner;
  MemberActor actor;
  ActorCounts::Entry entry;
  Mailbox mailbox;
};

Member::Member(Runtime& runtime, Listener on_heartbeat) {
  if (!runtime.actor_system().has_middleman()) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "a node of a cluster needs an actor system that has loaded caf::io::middleman");
  }
  const auto owner = std::make_shared<Owner>();
  owner->runtime = &runtime;
  owner->on_heartbeat = std::move(on_heartbeat);
  handles_ = std::make_unique<Handles>(runtime.actor_system(), owner,
                                       runtime.services().actor_counts.enter("member"));
}

Member::~Member() {
  const std::lock_guard lock(handles_->owner->mutex);
  handles_->owner->runtime = nullptr;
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

kj::Promise<Envelope> Member::send(const Address& node, const Envelope& request) {
  const caf::strong_actor_ptr other(static_cast<caf::actor_control_block*>(node.get()));
  return handles_->mailbox.ask<std::string>(other, Ask::value, std::string(view(request.bytes())))
      .then([](const std::string& reply) { return parse<msg::Envelope>(reply); });
}

}  // namespace ramet
