#include "ramet/actors/runtime.h"

#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <future>

#include "ramet/actors/host/memory.h"
#include "ramet/actors/node_actor.h"
#include "ramet/actors/queries.h"

namespace ramet {
namespace {

struct SystemConfig : caf::actor_system_config {
  SystemConfig() {
    // The default scheduler polls while idle.
    set("scheduler.policy", caf::atom("sharing"));
    // Some handlers wait for the disk, so there are more threads than a small host has CPUs.
    set("scheduler.max-threads", std::max(8U, std::thread::hardware_concurrency()));
  }
};

template <typename Value>
auto make_shared_fulfiller() {
  auto pair = kj::newPromiseAndCrossThreadFulfiller<Value>();
  using Fulfiller = kj::Own<kj::CrossThreadPromiseFulfiller<Value>>;
  return std::pair(kj::mv(pair.promise), std::make_shared<Fulfiller>(kj::mv(pair.fulfiller)));
}

}  // namespace

struct Runtime::Actors {
  Actors(Services& services, IoThread& thread, Hypervisor& effects)
      : deadline(services.settings.deadlines.request()),
        system(config),
        hypervisor(spawn_hypervisor(system, thread, effects)),
        node(spawn_node(system, {&services, hypervisor})) {}

  template <caf::spawn_options Options, typename Function>
  void spawn(Function function) {
    system.spawn<Options>(std::move(function));
    // That left the calling thread a reference to CAF's logger, for which the system's destructor would wait.
    caf::logger::set_current_actor_system(nullptr);
  }

  // Each request gets an actor of its own, which ends with the answer.
  template <typename Reply, typename Request>
  void send(const Message<Request>& request, std::function<void(const Outcome<Reply>&)> listener) {
    spawn<caf::no_spawn_options>(
        [request, listener, node = node, deadline = deadline](caf::event_based_actor* self) {
          ramet::ask<Reply>(self, node, request, deadline).on_outcome(listener);
        });
  }

  template <typename Reply, typename Request>
  Answer<Reply> ask(const Message<Request>& request) {
    auto [promise, fulfiller] = make_shared_fulfiller<Message<Reply>>();
    send<Reply>(request, [fulfiller = fulfiller](const Outcome<Reply>& outcome) {
      if (const auto* failure = std::get_if<Failure>(&outcome)) {
        (*fulfiller)->reject(to_exception(*failure));
      } else {
        (*fulfiller)->fulfill(Message<Reply>(std::get<Message<Reply>>(outcome)));
      }
    });
    return kj::mv(promise);
  }

  std::chrono::milliseconds deadline;
  SystemConfig config;
  caf::actor_system system;
  HypervisorActor hypervisor;
  NodeActor node;
};

Runtime::Runtime(NodeSettings settings, std::shared_ptr<spdlog::logger> log)
    : services_(std::move(settings), std::move(log)) {
  io_thread_.call([this](kj::AsyncIoContext& io) { hypervisor_.emplace(io, services_); });
  actors_ = std::make_unique<Actors>(services_, io_thread_, *hypervisor_);

  const auto recovered = std::make_shared<std::promise<Outcome<msg::Done>>>();
  actors_->send<msg::Done>(Message<msg::Recover>(),
                           [recovered](const auto& outcome) { recovered->set_value(outcome); });
  const Outcome<msg::Done> outcome = recovered->get_future().get();
  if (const auto* failure = std::get_if<Failure>(&outcome)) {
    stop();
    fail(failure->code, failure->message);
  }
}

Runtime::~Runtime() {
  stop();
}

void Runtime::stop() {
  // Once the effects fail, all work unwinds, and each actor ends with its last handle. The system waits for
  // that.
  io_thread_.call([this](kj::AsyncIoContext& /*io*/) { hypervisor_->stop(); });
  actors_.reset();
  io_thread_.call([this](kj::AsyncIoContext& /*io*/) { hypervisor_.reset(); });
}

Runtime::Answer<records::Receipt> Runtime::ask(const Message<msg::Create>& request) {
  return actors_->ask<records::Receipt>(request);
}

Runtime::Answer<records::Receipt> Runtime::ask(const Message<msg::Fork>& request) {
  return actors_->ask<records::Receipt>(request);
}

Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::Wake>& request) {
  return actors_->ask<msg::Done>(request);
}

Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::Delete>& request) {
  return actors_->ask<msg::Done>(request);
}

Runtime::Answer<api::VmInfo> Runtime::ask(const Message<msg::Inspect>& request) {
  return actors_->ask<api::VmInfo>(request);
}

Runtime::Answer<msg::VmPage> Runtime::ask(const Message<msg::ListVms>& request) {
  return actors_->ask<msg::VmPage>(request);
}

Runtime::Answer<msg::TreePage> Runtime::ask(const Message<msg::ListTree>& request) {
  return actors_->ask<msg::TreePage>(request);
}

Runtime::Answer<api::NodeInfo> Runtime::ask(const Message<msg::DescribeNode>& request) {
  return actors_->ask<api::NodeInfo>(request);
}

Runtime::Answer<msg::Done> Runtime::ask(const Message<msg::SuspendAll>& request) {
  return actors_->ask<msg::Done>(request);
}

kj::Promise<uint64_t> Runtime::measure_vmm_bytes() {
  auto [promise, fulfiller] = make_shared_fulfiller<uint64_t>();
  // The kernel walks every VMM's page tables for this, so it gets a thread of its own.
  actors_->spawn<caf::detached>([this, fulfiller = fulfiller] {
    (*fulfiller)->rejectIfThrows([&] {
      uint64_t bytes = 0;
      for_each_running_vm(services_.catalog,
                          [&](records::Vm::Reader vm) { bytes += measure_process_bytes(vm.getVmmPid()); });
      (*fulfiller)->fulfill(kj::mv(bytes));
    });
  });
  return kj::mv(promise);
}

}  // namespace ramet
