#include "ramet/actors/node/runtime.h"

#include <algorithm>
#include <future>

#include "ramet/actors/node/dispatch.h"
#include "ramet/actors/node/node_actor.h"
#include "ramet/storage/bucket/bucket_sync.h"

namespace ramet {
namespace {

constexpr size_t kMaxBackgroundJobs = 32;

// A node whose things others may have taken over changes none of them, but to end its own copies.
std::string doubt_about(const Services& services, const Envelope& request) {
  const bool is_concerned =
      services.bucket && request->getTo().size() > 0 && request->getType() != capnp::typeId<msg::Disown>();
  return is_concerned ? services.bucket->standing().doubt() : "";
}

}  // namespace

struct Runtime::Actors {
  Actors(caf::actor_system& system, Services& services, IoThread& thread, Host& host)
      : context{&system, &services, &thread, &host, &registry}, node(node_actor(context)), mailbox(system) {}

  Registry registry;
  Context context;
  NodeActor node;  // The only one that lives without work.
  Mailbox mailbox;
};

Runtime::Runtime(caf::actor_system& system, NodeSettings settings, std::shared_ptr<spdlog::logger> log)
    : services_(std::move(settings), std::move(log)), background_slots_(kMaxBackgroundJobs) {
  io_thread_.call([this](kj::AsyncIoContext& io) {
    host_.emplace(io, io_thread_, services_);
    new_events_.emplace();
    new_notices_.emplace();
  });
  actors_ = std::make_unique<Actors>(system, services_, io_thread_, *host_);
  KJ_ON_SCOPE_FAILURE(stop());
  storage::BucketSync* const bucket = services_.bucket.get();
  if (bucket != nullptr) {
    bucket->greet();
  }
  call(envelope("", Message<msg::Recover>()));
  merger_.emplace(services_, [this](const std::vector<VmId>& vms) {
    io_thread_.post([this, vms](kj::AsyncIoContext& /*io*/) {
      for (const VmId& vm : vms) {
        host_->vmms.disk_limiter().drop_merged_layers(vm);
      }
    });
  });
  services_.catalog.delegate_removals(
      [this] { executor().post(Queue::kCommits, [this] { services_.catalog.remove_doomed_files(); }); });
  services_.catalog.listen(
      {[this] { io_thread_.post([this](kj::AsyncIoContext& /*io*/) { new_events_->notify(); }); },
       [this] { merger_->wake(); },
       [this](const std::vector<TokenId>& tokens) {
         io_thread_.post([this, tokens](kj::AsyncIoContext& /*io*/) {
           if (on_deleted_token_) {
             std::ranges::for_each(tokens, on_deleted_token_);
           }
         });
       },
       [this] { io_thread_.post([this](kj::AsyncIoContext& /*io*/) { new_notices_->notify(); }); },
       [bucket](const std::set<std::string>& subjects) {
         if (bucket != nullptr) {
           bucket->note_changes(subjects);
         }
       }});
  merger_->wake();
  if (bucket != nullptr) {
    bucket->start();
  }
}

Runtime::~Runtime() {
  stop();
}

caf::actor_system& Runtime::actor_system() {
  return *actors_->context.system;
}

void Runtime::stop() {
  services_.catalog.listen({});
  services_.catalog.delegate_removals(nullptr);
  services_.stopping.request_stop();
  merger_.reset();
  if (services_.bucket) {
    services_.bucket->stop();
  }
  // Once the effects fail, all work unwinds, and each actor ends with its last handle.
  io_thread_.call([this](kj::AsyncIoContext& /*io*/) { host_->stop(); });
  executor().drain();
  actors_->node = nullptr;
  services_.actor_counts.await_none();
  // Either of these threads may still be ending one.
  executor().drain();
  io_thread_.call([](kj::AsyncIoContext& /*io*/) {});
  actors_.reset();
  io_thread_.call([this](kj::AsyncIoContext& /*io*/) {
    host_.reset();
    new_events_.reset();
    new_notices_.reset();
  });
  executor().drain();
}

void Runtime::send(const Envelope& request, const Finish<Envelope>& finish) {
  if (services_.stopping.stop_requested()) {
    finish(Failure{ErrorCode::UNAVAILABLE, "the node is stopping"});
  } else if (const std::string doubt = doubt_about(services_, request); !doubt.empty()) {
    finish(Failure{ErrorCode::UNAVAILABLE, doubt});
  } else {
    dispatch(actors_->context, actors_->mailbox, request, finish);
  }
}

void Runtime::receive(const Envelope& request, const Finish<Envelope>& finish) {
  services_.metrics.note_peer_message(title_of(request));
  send(request, finish);
}

kj::Promise<Envelope> Runtime::send(const Envelope& request, std::shared_ptr<void> kept) {
  return promise_of<Envelope>([&](const Finish<Envelope>& finish) {
    send(request, Finish<Envelope>([finish, kept](Outcome<Envelope> reply) { finish(std::move(reply)); }));
  });
}

Envelope Runtime::call(const Envelope& request) {
  const auto answered = std::make_shared<std::promise<Outcome<Envelope>>>();
  send(request,
       Finish<Envelope>([answered](Outcome<Envelope> reply) { answered->set_value(std::move(reply)); }));
  return value_of(answered->get_future().get());
}

FairLimit::Slot Runtime::take_slot(const std::string& tenant) {
  FairLimit::Slot slot = background_slots_.try_take(tenant);
  if (!slot) {
    fail(ErrorCode::UNAVAILABLE, tenant.empty() ? "the node itself" : "tenant " + tenant,
         " has its share of the ", kMaxBackgroundJobs,
         " exports, imports and checks that run at once; try again");
  }
  return slot;
}

kj::Promise<void> Runtime::commit(std::function<void(storage::Transaction&)> changes,
                                  storage::Durability durability) {
  return executor().run(Queue::kCommits,
                        [&catalog = services_.catalog, durability, changes = std::move(changes)] {
                          catalog.commit(durability, changes);
                        });
}

}  // namespace ramet
