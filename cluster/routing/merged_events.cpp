// Each node has its own log of events. A cursor for the cluster is theirs, joined by commas. For a node that
// could not be asked when the subscription began, it has "NODE@TIME": all its events since then.

#include <charconv>
#include <deque>

#include "ramet/actors/rules/paging.h"
#include "ramet/api/git/git.h"
#include "ramet/cluster/routing/merged_lists.h"

namespace ramet {
namespace {

using Event = Message<api::Event>;
using Positions = std::map<std::string, std::string>;  // By node.

constexpr auto kRetryPause = 250 * kj::MILLISECONDS;

Positions parse_cursor(std::string_view cursor) {
  Positions positions;
  std::string_view rest = cursor;
  do {
    const std::string_view position = take_field(rest, ',');
    const size_t end = position.find_first_of(".@");
    if (end == std::string_view::npos || !is_id("node", position.substr(0, end))) {
      fail_for_cursor(cursor);
    }
    positions.emplace(position.substr(0, end), position);
  } while (!rest.empty());
  return positions;
}

// The time before which a position skips events, if it is one by time.
std::optional<int64_t> time_in(std::string_view position) {
  const size_t mark = position.find('@');
  int64_t nanos = 0;
  std::from_chars(position.begin() + mark + 1, position.end(), nanos);
  return mark == std::string_view::npos ? std::nullopt : std::optional(nanos);
}

auto subscribe_at(Routing& routing, const Rights& rights, const std::string& node,
                  const std::string& position) {
  auto request = routing.tenant_on(node, rights).subscribeRequest();
  if (time_in(position)) {
    request.getFrom().setOldest();
  } else if (!position.empty()) {
    request.getFrom().setAfter(position);
  }
  return request.send();
}

class MergedSubscription final : public CancellableServer<api::Subscription> {
 public:
  MergedSubscription(Routing& routing, Rights rights, Positions positions)
      : routing_(routing), rights_(std::move(rights)), positions_(std::move(positions)) {}

  [[nodiscard]] std::string cursor() const {
    std::string joined;
    for (const auto& entry : positions_) {
      joined += (joined.empty() ? "" : ",") + entry.second;
    }
    return joined;
  }

 private:
  struct Feed {
    std::deque<Event> events;
    kj::Promise<void> filling = nullptr;
  };

  kj::Promise<void> next(NextContext context) override {
    require_valid_page_size(context.getParams().getLimit());
    return take(context.getParams().getLimit()).then([context](const std::vector<Event>& events) mutable {
      fill_structs(context.getResults().initEvents(events.size()), events);
    });
  }

  Async<std::vector<Event>> take(size_t limit) {
    PageBudget budget(limit);
    std::vector<Event> taken;
    for (;;) {
      follow_members();
      for (auto oldest = oldest_feed(); oldest != feeds_.end() && !budget.is_spent();
           oldest = oldest_feed()) {
        const Event event = oldest->second.events.front();
        oldest->second.events.pop_front();
        positions_[oldest->first] = event->getCursor();
        taken.push_back(event.with([this](auto root) { root.setCursor(cursor()); }));
        budget.add(*taken.back());
      }
      if (!taken.empty()) {
        emptied_.notify();
        co_return taken;
      }
      if (failure_) {
        fail(failure_->code, failure_->message);
      }
      auto waiting = filled_.wait().exclusiveJoin(routing_.peers.members.when_changed());
      co_await kj::mv(waiting);
    }
  }

  std::map<std::string, Feed>::iterator oldest_feed() {
    const auto oldest = std::ranges::min_element(feeds_, {}, [](const auto& entry) {
      return entry.second.events.empty() ? INT64_MAX : entry.second.events.front()->getUnixNanos();
    });
    return oldest == feeds_.end() || oldest->second.events.empty() ? feeds_.end() : oldest;
  }

  void follow_members() {
    const auto has_left = [this](const auto& entry) {
      return !routing_.peers.members.all().contains(entry.first);
    };
    std::erase_if(feeds_, has_left);
    std::erase_if(positions_, has_left);
    for (const auto& entry : routing_.peers.members.all()) {
      if (const std::string& node = entry.first; !feeds_.contains(node)) {
        Feed& feed = feeds_[node];
        feed.filling = fill(node, feed, positions_.try_emplace(node, node + "@0").first->second)
                           .eagerlyEvaluate(nullptr);
      }
    }
  }

  Async<void> fill(std::string node, Feed& feed, std::string position) {
    for (;;) {
      const std::optional<Failure> failure = co_await failure_in(follow(node, feed, position));
      if (failure && failure->code != ErrorCode::UNAVAILABLE) {
        failure_ = failure;
        filled_.notify();
        co_return;
      }
      co_await routing_.backend.timer.afterDelay(kRetryPause);
    }
  }

  Async<void> follow(std::string node, Feed& feed, std::string& position) {
    const int64_t since = time_in(position).value_or(0);
    auto subscribed = co_await subscribe_at(routing_, rights_, node, position);
    for (;;) {
      while (!feed.events.empty()) {
        co_await emptied_.wait();
      }
      auto request = subscribed.getSubscription().nextRequest();
      const auto response = co_await request.send();
      for (const auto event : response.getEvents()) {
        if (event.getUnixNanos() >= since) {
          position = event.getCursor();
          feed.events.emplace_back(event);
        }
      }
      filled_.notify();
    }
  }

  Routing& routing_;
  Rights rights_;
  Positions positions_;  // Of what was delivered.
  std::optional<Failure> failure_;
  Condition filled_;
  Condition emptied_;
  std::map<std::string, Feed> feeds_;
};

}  // namespace

kj::Promise<void> subscribe_everywhere(
    Routing& routing, const Rights& rights,
    Call<api::Tenant::SubscribeParams, api::Tenant::SubscribeResults> context) {
  using Position = std::pair<std::string, std::string>;
  const auto from = context.getParams().getFrom();
  const Positions given = from.isAfter() ? parse_cursor(view(from.getAfter())) : Positions();
  const auto wanted = [given, is_now = from.isNow()](const std::string& node) {
    return is_now ? "" : given.contains(node) ? given.at(node) : node + "@0";
  };
  // Each node checks its part, and gives it a number unless it is by time.
  const auto ask = [&routing, rights, wanted](const std::string& node) {
    return subscribe_at(routing, rights, node, wanted(node))
        .then([node, position = wanted(node)](auto response) {
          return Position(node,
                          time_in(position).value_or(0) > 0 ? position : std::string(response.getCursor()));
        });
  };
  const auto assume = [wanted, now = unix_nanos_now()](const std::string& node) {
    return kj::Promise<Position>(
        Position(node, wanted(node).empty() ? concat(node, "@", now) : wanted(node)));
  };
  return routing.peers.members.ask_each<Position>(ask, assume)
      .then([&routing, rights, context](kj::Array<Position> positions) mutable {
        auto subscription =
            kj::heap<MergedSubscription>(routing, rights, Positions(positions.begin(), positions.end()));
        context.getResults().setCursor(subscription->cursor());
        context.getResults().setSubscription(kj::mv(subscription));
      });
}

}  // namespace ramet
