// Leads this node's HTTP gateway to a VM on any node.
#include "ramet/api/gateway/previews.h"
#include "ramet/cluster/routing/routing.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {
namespace {

class RoutedPreviews final : public CancellableServer<previews::Previews> {
 public:
  explicit RoutedPreviews(Routing& routing) : routing_(routing), own_(make_previews(routing.backend)) {}

 private:
  using Client = previews::Previews::Client;

  kj::Promise<void> open(OpenContext context) override {
    const auto thing = last_seen(VmId(context.getParams().getVm()).str());
    thing->search = Locator::Search::kQuick;
    auto opened = routing_.locator.at_owner(thing, [this, context](const std::string& node) {
      return forward(context, routing_.peers.members.peer(node).previewsRequest().send().getPreviews(),
                     &Client::openRequest);
    });
    // This node knows what a visitor may be told of a VM that doesn't exist.
    return opened.catch_([this, context](kj::Exception&& failure) {
      return to_failure(failure).code == ErrorCode::NOT_FOUND ? forward(context, own_, &Client::openRequest)
                                                              : kj::mv(failure);
    });
  }

  kj::Promise<void> ticket(TicketContext context) override {
    return forward(context, own_, &Client::ticketRequest);
  }

  kj::Promise<void> openGit(OpenGitContext context) override {
    return forward(context, own_, &Client::openGitRequest);
  }

  Routing& routing_;
  Client own_;
};

}  // namespace

previews::Previews::Client route_previews(Routing& routing) {
  return kj::heap<RoutedPreviews>(routing);
}

}  // namespace ramet
