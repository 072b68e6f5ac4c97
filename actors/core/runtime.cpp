#include "ramet/actors/core/runtime.h"

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include "ramet/actors/node/node_actor.h"

namespace ramet {
namespace {

constexpr size_t kMaxBackgroundJobs = 32;

template <typename Value>
auto make_shared_fulfiller() {
  auto pair = kj::newPromiseAndCrossThreadFulfiller<Value>();
  using Fulfiller = kj::Own<kj::CrossThreadPromiseFulfiller<Value>>;
  return std::pair(kj::mv(pair.promise), std::make_shared<Fulfiller>(kj::mv(pair.fulfiller)));
}

}  // namespace

struct Runtime::Actors {
  Actors(caf::actor_system& actor_system, Services& services, IoThread& thread, Hypervisor& effects)
      : system(actor_system),
        actor_counts(services.actor_counts),
        hypervisor(spawn_hypervisor(system, thread, effects, actor_counts.enter("hypervisor"))),
        node(spawn_node(system, {&services, hypervisor})) {}

  // Each request gets an actor of its own, which ends with the answer. The steps of its work have deadlines.
  template <typename Reply, typename Request>
  void send(const Message<Request>& request, std::function<void(const Outcome<Reply>&)> listener) {
    system.spawn(
        [listener, node = node, entry = actor_counts.enter("request")](caf::event_based_actor* self,
                                                                       const Message<Request>& request) {
          ramet::ask<Reply>(self, node, request).on_outcome([listener, entry](const auto& outcome) {
            listener(outcome);
          });
        },
        request);
    // That left the calling thread a reference to CAF's logger, for which the system's destructor would wait.
    caf::logger::set_current_actor_system(nullptr);
  }

  caf::actor_system& system;
  ActorCounts& actor_counts;
  HypervisorActor hypervisor;
  NodeActor node;
};

Runtime::Runtime(caf::actor_system& system, NodeSettings settings, std::shared_ptr<spdlog::logger> log)
    : services_(std::move(settings), std::move(log)), background_slots_(kMaxBackgroundJobs) {
  io_thread_.call([this](kj::AsyncIoContext& io) {
    hypervisor_.emplace(io, services_);
    new_events_.emplace();
    new_notices_.emplace();
    vm_updated_.emplace();
  });
  actors_ = std::make_unique<Actors>(system, services_, io_thread_, *hypervisor_);
  KJ_ON_SCOPE_FAILURE(stop());
  call<msg::Done>(Message<msg::Recover>());

  merger_.emplace(services_, [this](const std::vector<VmId>& vms) {
    io_thread_.post([this, vms](kj::AsyncIoContext& /*io*/) { hypervisor_->drop_merged_layers(vms); });
  });
  services_.catalog.delegate_removals([this] {
    clerks_.at(static_cast<size_t>(Queue::kShort)).post([this](kj::AsyncIoContext& /*io*/) {
      services_.catalog.remove_doomed_files();
    });
  });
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
       [this] { io_thread_.post([this](kj::AsyncIoContext& /*io*/) { new_notices_->notify(); }); }});
  merger_->wake();
}

Runtime::~Runtime() {
  stop();
}

caf::actor_system& Runtime::actor_system() {
  return actors_->system;
}

void Runtime::stop() {
  services_.catalog.listen({});
  services_.catalog.delegate_removals(nullptr);
  services_.stopping.request_stop();
  merger_.reset();
  // Once the effects fail, all work unwinds, and each actor ends with its last handle.
  io_thread_.call([this](kj::AsyncIoContext& /*io*/) { hypervisor_->stop(); });
  background_.clear();
  for (IoThread& clerk : clerks_) {
    clerk.call([](kj::AsyncIoContext& /*io*/) {});
  }
  actors_->node = nullptr;
  actors_->hypervisor = nullptr;
  services_.actor_counts.await_none();
  // The I/O thread may still be ending one.
  io_thread_.call([](kj::AsyncIoContext& /*io*/) {});
  actors_.reset();
  io_thread_.call([this](kj::AsyncIoContext& /*io*/) {
    hypervisor_.reset();
    new_events_.reset();
    new_notices_.reset();
    vm_updated_.reset();
  });
}

template <typename Reply, typename Request>
Runtime::Answer<Reply> Runtime::ask(const Message<Request>& request) {
  if (services_.stopping.stop_requested()) {
    return to_exception({ErrorCode::UNAVAILABLE, "the node is stopping"});
  }
  auto [promise, fulfiller] = make_shared_fulfiller<Message<Reply>>();
  actors_->send<Reply>(request, [fulfiller = fulfiller](const Outcome<Reply>& outcome) {
    if (const auto* failure = std::get_if<Failure>(&outcome)) {
      (*fulfiller)->reject(to_exception(*failure));
    } else {
      (*fulfiller)->fulfill(Message<Reply>(std::get<Message<Reply>>(outcome)));
    }
  });
  return kj::mv(promise);
}

template <typename Reply, typename Request>
Message<Reply> Runtime::call(const Message<Request>& request) {
  const auto answered = std::make_shared<std::promise<Outcome<Reply>>>();
  actors_->send<Reply>(request, [answered](const Outcome<Reply>& outcome) { answered->set_value(outcome); });
  const Outcome<Reply> outcome = answered->get_future().get();
  if (const auto* failure = std::get_if<Failure>(&outcome)) {
    fail(failure->code, failure->message);
  }
  return std::get<Message<Reply>>(outcome);
}

Runtime::Answer<api::VmInfo> Runtime::update_vm(const Message<msg::Update>& request) {
  auto updated = ask<api::VmInfo>(request).fork();
  // The change may stand although its caller is gone, or although a later part of it has failed.
  done(updated.addBranch())
      .catch_([](kj::Exception&& /*the_caller_is_told*/) {})
      .then([this] {
        if (vm_updated_) {
          vm_updated_->notify();
        }
      })
      .detach([](kj::Exception&& /*none*/) {});
  return updated.addBranch();
}

kj::Promise<void> Runtime::in_background(const std::string& tenant,
                                         std::function<void(const std::stop_token&)> work) {
  background_.remove_if(
      [](const auto& each) { return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
  FairLimit::Slot slot = background_slots_.try_take(tenant);
  if (!slot) {
    fail(ErrorCode::UNAVAILABLE, tenant.empty() ? "the node itself" : "tenant " + tenant,
         " has its share of the ", kMaxBackgroundJobs,
         " exports, imports and checks that run at once; try again");
  }
  auto [promise, fulfiller] = make_shared_fulfiller<void>();
  background_.push_back(
      std::async(std::launch::async, [fulfiller = fulfiller, work = std::move(work), slot = std::move(slot),
                                      stop = services_.stopping.get_token()]() mutable {
        try {
          // What the work holds, such as a socket, is let go with its end.
          std::pair(std::exchange(work, nullptr), std::move(slot)).first(stop);
          (*fulfiller)->fulfill();
        } catch (...) {
          (*fulfiller)->reject(to_exception(current_failure()));
        }
      }));
  return kj::mv(promise);
}

kj::Promise<void> Runtime::in_turn(Queue queue, std::function<void()> work) {
  return clerks_.at(static_cast<size_t>(queue)).run_in_turn(std::move(work));
}

void Runtime::let_go(std::shared_ptr<void> thing) {
  clerks_.at(static_cast<size_t>(Queue::kLong)).post([thing = std::move(thing)](kj::AsyncIoContext& /*io*/) {
  });
}

kj::Promise<void> Runtime::commit(std::function<void(storage::Transaction&)> changes,
                                  storage::Durability durability) {
  return in_turn(Queue::kShort, [this, durability, changes = std::move(changes)] {
    services_.catalog.commit(durability, changes);
  });
}

// So that the callers need not include CAF.
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::CacheStep>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::MakeSpace>&);
template Runtime::Answer<records::IdempotentResult> Runtime::ask(const Message<msg::Create>&);
template Runtime::Answer<records::IdempotentResult> Runtime::ask(const Message<msg::Fork>&);
template Runtime::Answer<records::IdempotentResult> Runtime::ask(const Message<msg::TakeSnapshot>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::DeleteSnapshot>&);
template Runtime::Answer<api::VmInfo> Runtime::ask(const Message<msg::Suspend>&);
template Runtime::Answer<api::VmInfo> Runtime::ask(const Message<msg::Resume>&);
template Runtime::Answer<api::VmInfo> Runtime::ask(const Message<msg::Stop>&);
template Runtime::Answer<api::VmInfo> Runtime::ask(const Message<msg::Start>&);
template Runtime::Answer<api::VmInfo> Runtime::ask(const Message<msg::Rollback>&);
template Runtime::Answer<api::VmInfo> Runtime::ask(const Message<msg::Update>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::Delete>&);
template Runtime::Answer<api::NodeInfo> Runtime::ask(const Message<msg::DescribeNode>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::SuspendAll>&);
template Runtime::Answer<msg::Taken> Runtime::ask(const Message<msg::Capture>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::BeginMove>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::Depart>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::EndMove>&);
template Runtime::Answer<msg::VmPage> Runtime::ask(const Message<msg::Conclude>&);
template Runtime::Answer<msg::Holdings> Runtime::ask(const Message<msg::CountHoldings>&);
template Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::AwaitKey>&);
template Message<msg::Taken> Runtime::call(const Message<msg::Capture>&);
template Message<msg::Done> Runtime::call(const Message<msg::MakeSpace>&);
template Message<records::IdempotentResult> Runtime::call(const Message<msg::Import>&);

}  // namespace ramet
