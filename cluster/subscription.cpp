#include "ramet/cluster/subscription.h"

#include <charconv>

#include "ramet/actors/queries.h"

namespace ramet {
namespace {

using storage::Catalog;

// A cursor is the node's id, a dot, and the number of the last event that was seen.
std::string cursor_at(const Catalog& catalog, uint64_t position) {
  return concat(catalog.node_id(), ".", position);
}

uint64_t parse_cursor(const Catalog& catalog, std::string_view cursor) {
  const std::string_view number = cursor.substr(std::min(cursor.size(), catalog.node_id().size() + 1));
  uint64_t position = 0;
  std::from_chars(number.data(), number.data() + number.size(), position);
  if (cursor != cursor_at(catalog, position) || position > catalog.last_event()) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(cursor), "' is not a cursor that this node gave out");
  }
  return position;
}

uint64_t oldest_position(const storage::CatalogReader& catalog) {
  return std::max(catalog.last_event(), storage::kKeptEvents) - storage::kKeptEvents;
}

[[noreturn]] void fail_as_expired() {
  fail(ErrorCode::CURSOR_EXPIRED, "more than ", storage::kKeptEvents,
       " events have come since this cursor; subscribe from now, and list the VMs again");
}

class SubscriptionServer final : public api::Subscription::Server {
 public:
  SubscriptionServer(Runtime& runtime, uint64_t position, bool from_oldest)
      : runtime_(runtime),
        catalog_(runtime.services().catalog),
        position_(position),
        from_oldest_(from_oldest) {}

 private:
  kj::Promise<void> next(NextContext context) override {
    allow_cancellation(context);
    require_valid_page_size(context.getParams().getLimit());
    return deliver(context);
  }

  kj::Promise<void> deliver(NextContext context) {
    const Catalog::View now(catalog_);
    // On a busy node, the oldest event is soon another.
    if (std::exchange(from_oldest_, false)) {
      position_ = oldest_position(now);
    }
    const uint64_t count = std::min<uint64_t>(now.last_event() - position_, context.getParams().getLimit());
    if (count == 0) {
      return runtime_.when_new_events().then([this, context] { return deliver(context); });
    }
    auto events = context.getResults().initEvents(count);
    for (unsigned index = 0; index < count; ++index) {
      const uint64_t number = position_ + 1 + index;
      const auto event = now.find_event(number);
      if (!event) {
        fail_as_expired();
      }
      events.setWithCaveats(index, **event);
      events[index].setCursor(cursor_at(catalog_, number));
    }
    position_ += count;
    return kj::READY_NOW;
  }

  Runtime& runtime_;
  Catalog& catalog_;
  uint64_t position_;
  bool from_oldest_;
};

}  // namespace

void begin_subscription(Runtime& runtime, api::EventPosition::Reader from,
                        api::Tenant::SubscribeResults::Builder results) {
  const Catalog& catalog = runtime.services().catalog;
  uint64_t position = from.isOldest() ? oldest_position(catalog) : catalog.last_event();
  if (from.isAfter()) {
    position = parse_cursor(catalog, view(from.getAfter()));
    if (position < oldest_position(catalog)) {
      fail_as_expired();
    }
  }
  results.setSubscription(kj::heap<SubscriptionServer>(runtime, position, from.isOldest()));
  results.setCursor(cursor_at(catalog, position));
}

}  // namespace ramet
