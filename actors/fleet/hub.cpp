#include "ramet/actors/fleet/hub.h"

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <future>

#include "ramet/actors/core/messaging.h"
#include "ramet/actors/fleet/calls.h"

namespace ramet::fleet {
namespace {

using Tenant = Link::Tenant;

constexpr std::chrono::seconds kOpenDeadline{60};
constexpr std::chrono::seconds kRetryPause{1};
constexpr size_t kMaxRequests = 16384;  // That one actor has under way.

// An actor's calls over the link. CAF would leave a request unanswered if its actor quit meanwhile, so the
// actor quits only through this. It is for the actor alone.
class PendingCalls : public std::enable_shared_from_this<PendingCalls> {
 public:
  explicit PendingCalls(std::shared_ptr<Link> link) : link_(std::move(link)) {}

  void serve(caf::scheduled_actor* self) {
    self_ = self;
    self->set_exit_handler([calls = shared_from_this()](caf::exit_msg& exit) {
      // As in CAF, a linked actor's normal end is no reason.
      if (exit.reason) {
        calls->quit(exit.reason);
      }
    });
  }

  // `call` runs on the link's thread, and `then` in the actor.
  template <typename Value>
  void run(std::function<kj::Promise<Value>(Tenant&)> call, std::function<void(const Outcome<Value>&)> then,
           std::chrono::milliseconds delay = {}, const std::stop_token& stop = {}) {
    if (reason_ || open_ == kMaxRequests) {
      then(reason_
               ? from_caf(*reason_)
               : Failure{ErrorCode::UNAVAILABLE, concat(kMaxRequests, " requests are under way; try again")});
      return;
    }
    ++open_;
    const auto outcome = std::make_shared<Outcome<Value>>();
    const auto resume = callback_in(self_, [calls = shared_from_this(), outcome, then = std::move(then)] {
      then(*outcome);
      --calls->open_;
      calls->quit_if_done();
    });
    link_->run(
        [call = std::move(call), outcome](Tenant& tenant) {
          return call(tenant).then([outcome](Value value) { *outcome = std::move(value); });
        },
        [outcome, resume](const std::optional<Failure>& failure) {
          if (failure) {
            *outcome = *failure;
          }
          resume();
        },
        delay, stop);
  }

  void quit(const caf::error& reason) {
    reason_ = reason_.value_or(reason);
    ending_.request_stop();
    quit_if_done();
  }

  [[nodiscard]] bool is_ending() const { return reason_.has_value(); }
  [[nodiscard]] std::stop_token ending() const { return ending_.get_token(); }

 private:
  void quit_if_done() {
    if (reason_ && open_ == 0) {
      self_->quit(*reason_);
    }
  }

  std::shared_ptr<Link> link_;
  caf::scheduled_actor* self_ = nullptr;
  size_t open_ = 0;
  std::optional<caf::error> reason_;
  std::stop_source ending_;
};

Failure closed() {
  return {ErrorCode::UNAVAILABLE, "the fleet is closed"};
}

// CAF's own anon_send_exit takes only CAF's own reasons.
void end_actor(const caf::actor& actor, caf::error reason) {
  caf::anon_send(actor, caf::exit_msg{{}, std::move(reason)});
}

}  // namespace

// Holds the actors that have been given out, so that one that is only monitored lives on. Any thread may use
// it.
class Hub : public std::enable_shared_from_this<Hub> {
 public:
  Hub(caf::actor_system& system, Link::Dial dial)
      : system_(system), link_(std::make_shared<Link>(std::move(dial))) {}

  [[nodiscard]] std::shared_ptr<PendingCalls> start_calls(caf::scheduled_actor* self) const {
    const auto calls = std::make_shared<PendingCalls>(link_);
    calls->serve(self);
    return calls;
  }

  FleetActor open();
  Vm vm(const Message<api::VmInfo>& info);
  Subscription subscribe(const std::string& cursor, const caf::actor& subscriber);

  void close() {
    link_->close();
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    for (const auto& entry : held_) {
      end_actor(entry.second, to_caf(closed()));
    }
  }

 private:
  // The one with this key, which is spawned if there is none.
  caf::actor hold(const std::string& key, const std::function<caf::actor()>& spawn) {
    std::unique_lock lock(mutex_);
    if (const auto found = held_.find(key); found != held_.end()) {
      return found->second;
    }
    caf::actor actor = held_[key] = spawn();
    if (is_closed_) {
      end_actor(actor, to_caf(closed()));
    }
    lock.unlock();
    actor->attach_functor([hub = shared_from_this(), key] {
      const std::lock_guard leaving(hub->mutex_);
      hub->held_.erase(key);
    });
    return actor;
  }

  void end_vm(const std::string& id) {
    const std::lock_guard lock(mutex_);
    if (const auto found = held_.find(id); found != held_.end()) {
      end_actor(found->second, to_caf({ErrorCode::NOT_FOUND, concat("VM ", id, " has been deleted")}));
    }
  }

  // For a VM whose deletion may have gone unseen.
  void check_vm(const std::string& id, std::chrono::milliseconds delay = {}) {
    link_->run([id](Tenant& tenant) { return done(describe_vm(tenant, id)); },
               [hub = shared_from_this(), id](const std::optional<Failure>& failure) {
                 if (failure && failure->code == ErrorCode::NOT_FOUND) {
                   hub->end_vm(id);
                 } else if (failure && failure->code == ErrorCode::UNAVAILABLE && !hub->link_->is_closed()) {
                   hub->check_vm(id, kRetryPause);
                 }
               },
               delay);
  }

  // An empty cursor is for a fresh start, after events were lost.
  void follow_deletions(const std::string& cursor, std::chrono::milliseconds delay = {}) {
    const auto next = std::make_shared<std::string>(cursor);
    const auto read = [this, next](Tenant& tenant) {
      if (next->empty()) {
        return find_cursor(tenant, {}).then([this, next](std::string now) {
          *next = std::move(now);
          std::ranges::for_each(held_vms(), [this](const std::string& id) { check_vm(id); });
        });
      }
      return events_after(tenant, *next).then([this, next](const Message<Events>& batch) {
        for (const auto event : batch->getEvents()) {
          *next = event.getCursor();
          if (event.getKind() == api::Event::Kind::VM_DELETED ||
              event.getKind() == api::Event::Kind::VM_EVICTED) {
            end_vm(event.getSubject());
          }
        }
      });
    };
    link_->run(
        read,
        [hub = shared_from_this(), next](const std::optional<Failure>& failure) {
          if (!hub->link_->is_closed()) {
            hub->follow_deletions(!failure || failure->code == ErrorCode::UNAVAILABLE ? *next : "",
                                  failure ? kRetryPause : std::chrono::seconds(0));
          }
        },
        delay);
  }

  std::vector<std::string> held_vms() {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> ids;
    for (const auto& entry : held_) {
      if (is_id(VmKind::kPrefix, entry.first)) {
        ids.push_back(entry.first);
      }
    }
    return ids;
  }

  caf::actor_system& system_;
  std::shared_ptr<Link> link_;
  std::mutex mutex_;
  std::map<std::string, caf::actor> held_;
  bool is_closed_ = false;
};

namespace {

// An actor's handler for each line of its protocol.
template <typename Self>
struct Handlers {
  template <typename... Lines>
  [[nodiscard]] typename Self::behavior_type for_all(caf::detail::type_list<Lines...> /*protocol*/) const {
    return {for_line(Lines())...};
  }

  template <typename Request, typename Reply>
  [[nodiscard]] auto for_line(
      caf::typed_mpi<caf::detail::type_list<Request>, caf::output_tuple<Reply>> /*line*/) const {
    return [*this](const Request& request) {
      return answer<Reply>([hub = hub, vm = vm, request](Tenant& tenant) {
        return reply_to<Reply>(hub, {tenant, vm}, request);
      });
    };
  }

  [[nodiscard]] auto for_line(
      caf::replies_to<Message<Subscribe>, caf::actor>::with<Subscription> /*line*/) const {
    return [*this](const Message<Subscribe>& request, const caf::actor& subscriber) {
      return answer<Subscription>([hub = hub, request, subscriber](Tenant& tenant) {
        if (!subscriber) {
          fail(ErrorCode::INVALID_ARGUMENT, "the subscriber is null");
        }
        return find_cursor(tenant, *request).then([=](const std::string& cursor) {
          return hub->subscribe(cursor, subscriber);
        });
      });
    };
  }

  template <typename Reply>
  [[nodiscard]] auto answer(std::function<kj::Promise<Reply>(Tenant&)> call) const {
    auto promise = self->template make_response_promise<Reply>();
    calls->run<Reply>(std::move(call),
                      [promise](const Outcome<Reply>& outcome) { deliver(promise, outcome); });
    return promise;
  }

  // A reply that tells of VMs has their actors.
  template <typename Reply, typename Request>
  static kj::Promise<Reply> reply_to(const std::shared_ptr<Hub>& hub, const Subject& subject,
                                     const Message<Request>& request) {
    if constexpr (std::is_same_v<Request, Fork>) {
      return call_method(subject, *request).then([hub](const capnp::DynamicStruct::Reader& results) {
        const auto forked = results.as<api::Vm::ForkResults>();
        Forks forks{{}, std::chrono::nanoseconds(forked.getPauseNanos())};
        for (const auto fork : forked.getForks()) {
          forks.vms.push_back(hub->vm(Message<api::VmInfo>(fork.getInfo())));
        }
        return forks;
      });
    } else if constexpr (std::is_same_v<Request, GetVm>) {
      return describe_vm(subject.tenant, request->getId()).then([hub](const Message<api::VmInfo>& info) {
        return hub->vm(info);
      });
    } else if constexpr (std::is_same_v<Request, Create>) {
      return call<api::VmInfo>(subject, request).then([hub](const Message<api::VmInfo>& info) {
        return hub->vm(info);
      });
    } else {
      return call<typename Reply::Reader::Reads>(subject, request);
    }
  }

  Self* self;
  std::shared_ptr<Hub> hub;
  std::string vm;
  std::shared_ptr<PendingCalls> calls = hub->start_calls(self);
};

// The fleet's own actor has no VM.
template <typename Actor>
typename Actor::behavior_type be_client(typename Actor::pointer self, const std::shared_ptr<Hub>& hub,
                                        const std::string& vm) {
  return Handlers<typename Actor::base>{self, hub, vm}.for_all(typename Actor::signatures());
}

// Sends a subscriber its events. The actor always has a request under way, and so needs no behaviour.
struct Feed {
  caf::event_based_actor* self;
  std::shared_ptr<PendingCalls> calls;
  caf::actor subscriber;

  void follow(const std::string& cursor, std::chrono::milliseconds delay = {}) const {
    const auto then = [*this, cursor](const Outcome<Message<Events>>& outcome) {
      const auto* failure = std::get_if<Failure>(&outcome);
      if (calls->is_ending()) {
        return;
      }
      if (failure == nullptr) {
        deliver(std::get<Message<Events>>(outcome));
      } else if (failure->code == ErrorCode::UNAVAILABLE) {
        follow(cursor, kRetryPause);
      } else {
        calls->quit(to_caf(*failure));
      }
    };
    calls->run<Message<Events>>([cursor](Tenant& tenant) { return events_after(tenant, cursor); }, then,
                                delay, calls->ending());
  }

  void deliver(const Message<Events>& batch) const {
    const std::string cursor = batch->getEvents()[batch->getEvents().size() - 1].getCursor();
    self->request(subscriber, caf::infinite, batch)
        .then([*this, cursor] { follow(cursor); },
              [calls = calls](caf::error& error) { calls->quit(error); });
  }
};

void be_subscription(caf::event_based_actor* self, const std::shared_ptr<Hub>& hub, const std::string& cursor,
                     const caf::actor& subscriber) {
  const Feed feed{self, hub->start_calls(self), subscriber};
  self->monitor(subscriber);
  self->set_down_handler([calls = feed.calls](caf::down_msg& down) { calls->quit(down.reason); });
  feed.follow(cursor);
}

}  // namespace

FleetActor Hub::open() {
  std::string cursor;
  const auto outcome = std::make_shared<std::promise<std::optional<Failure>>>();
  auto answered = outcome->get_future();
  const std::stop_source giving_up;
  link_->run(
      [&](Tenant& tenant) {
        return find_cursor(tenant, {}).then([&](std::string now) { cursor = std::move(now); });
      },
      [outcome](const std::optional<Failure>& failure) { outcome->set_value(failure); }, {},
      giving_up.get_token());
  if (answered.wait_for(kOpenDeadline) == std::future_status::timeout) {
    giving_up.request_stop();
  }
  if (const auto failure = answered.get()) {
    fail(failure->code, giving_up.stop_requested() ? "the node doesn't answer" : failure->message);
  }
  follow_deletions(cursor);
  return caf::actor_cast<FleetActor>(hold("fleet", [&] {
    return caf::actor_cast<caf::actor>(
        system_.spawn(be_client<FleetActor>, shared_from_this(), std::string()));
  }));
}

Vm Hub::vm(const Message<api::VmInfo>& info) {
  const std::string id = info->getId();
  bool is_new = false;
  const caf::actor actor = hold(id, [&] {
    is_new = true;
    return caf::actor_cast<caf::actor>(system_.spawn(be_client<VmActor>, shared_from_this(), id));
  });
  if (is_new) {
    check_vm(id);
  }
  return {caf::actor_cast<VmActor>(actor), info};
}

Subscription Hub::subscribe(const std::string& cursor, const caf::actor& subscriber) {
  return {hold(generate_id("subscription"),
               [&] { return system_.spawn(be_subscription, shared_from_this(), cursor, subscriber); }),
          cursor};
}

Actors::Actors(caf::actor_system& system, Link::Dial dial)
    : hub_(std::make_shared<Hub>(system, std::move(dial))) {
  KJ_ON_SCOPE_FAILURE(hub_->close());
  fleet_ = hub_->open();
}

Actors::~Actors() {
  hub_->close();
}

api::ErrorCode code_of(const caf::error& error) {
  return from_caf(error).code;
}

std::string message_of(const caf::error& error) {
  return from_caf(error).message;
}

}  // namespace ramet::fleet
