// The one forwarder: it takes each call on a VM, a snapshot or a repository where its annotation says.
#pragma once

#include "ramet/api/rpc/actor_calls.h"
#include "ramet/cluster/routing/routing.h"

namespace ramet {

template <typename Interface>
class RoutedThing : public AnnotatedServer<Interface> {
 public:
  RoutedThing(Routing& routing, std::shared_ptr<Locator::LastSeen> thing)
      : routing_(routing), thing_(std::move(thing)) {}

 protected:
  // The capability that a node serves for the thing.
  virtual typename Interface::Client open_on(const std::string& node) = 0;

  std::optional<kj::Promise<void>> answer_any(const Method& method, AnyCall call) override {
    if (method.route == Route::CUSTOM) {
      return std::nullopt;
    }
    kj::Promise<void> answered =
        routing_.locator.at_owner(thing_, [this, &method, call](const std::string& node) {
          return method.route == Route::ACTOR ? answer_by_actor(method, call, thing_->id, sending_to(node))
                                              : forward(call, open_on(node), method);
        });
    if (method.deletes) {
      return answered.then([this] { return routing_.peers.publisher.try_to_publish(thing_->node); });
    }
    return kj::mv(answered);
  }

  Send sending_to(const std::string& node) {
    return [&members = routing_.peers.members, node](const Envelope& request) {
      return members.send(node, request);
    };
  }

  Routing& routing_;
  std::shared_ptr<Locator::LastSeen> thing_;
};

}  // namespace ramet
