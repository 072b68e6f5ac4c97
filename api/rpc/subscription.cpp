#include "ramet/api/rpc/subscription.h"

#include <charconv>

#include "ramet/actors/rules/paging.h"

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
    fail_for_cursor(cursor);
  }
  return position;
}

[[noreturn]] void fail_as_expired() {
  fail(ErrorCode::CURSOR_EXPIRED,
       "the events after this cursor are no longer kept; subscribe from now, and list the VMs again");
}

class SubscriptionServer final : public CancellableServer<api::Subscription> {
 public:
  SubscriptionServer(Runtime& runtime, const std::string& tenant, uint64_t position, bool from_oldest)
      : runtime_(runtime),
        catalog_(runtime.services().catalog),
        tenant_(tenant),
        since_unix_nanos_(
            tenant.empty() || tenant == kDefaultTenant ? 0 : catalog_.tenant(tenant)->getCreatedUnixNanos()),
        position_(position),
        from_oldest_(from_oldest) {}

 private:
  kj::Promise<void> next(NextContext context) override {
    require_valid_page_size(context.getParams().getLimit());
    return deliver(context);
  }

  kj::Promise<void> deliver(NextContext context) {
    const Catalog::View now(catalog_);
    // On a busy node, the oldest event is soon another.
    if (std::exchange(from_oldest_, false)) {
      position_ = now.last_lost_event(tenant_);
    }
    if (position_ < now.last_lost_event(tenant_)) {
      fail_as_expired();
    }
    std::vector<Message<api::Event>> events;
    PageBudget budget(context.getParams().getLimit());
    for (size_t seen = 0; position_ < now.last_event() && !budget.is_spent() && seen < kMaxRecordsPerPage;
         ++seen) {
      const auto event = advance(now);
      if (event && (tenant_.empty() || (view((*event)->getTenant()) == tenant_ &&
                                        (*event)->getUnixNanos() >= since_unix_nanos_))) {
        events.push_back(event->with([&](auto root) {
          root.setCursor(cursor_at(catalog_, position_));
          root.setNode(catalog_.node_id());
        }));
        budget.add(*events.back());
      }
    }
    if (events.empty()) {
      auto more = position_ < now.last_event() ? runtime_.timer().afterDelay(kj::MILLISECONDS)
                                               : runtime_.when_new_events();
      return more.then([this, context] { return deliver(context); });
    }
    fill_structs(context.getResults().initEvents(events.size()), events);
    return kj::READY_NOW;
  }

  // Moves on to the next event that may be this tenant's, and returns that, if there is one.
  std::optional<Message<api::Event>> advance(const storage::CatalogReader& now) {
    const uint64_t log_begins_after = now.last_lost_event("");
    if (position_ >= log_begins_after) {
      return now.find_event(++position_);
    }
    const auto next = now.tail(tenant_, position_, 1);
    position_ = next.empty() ? log_begins_after : next.begin()->first;
    return next.empty() ? std::nullopt : std::optional(next.begin()->second);
  }

  Runtime& runtime_;
  Catalog& catalog_;
  std::string tenant_;
  int64_t since_unix_nanos_;  // Earlier events are those of a deleted tenant that had this name.
  uint64_t position_;
  bool from_oldest_;
};

}  // namespace

void begin_subscription(Runtime& runtime, const std::string& tenant, api::EventPosition::Reader from,
                        api::Tenant::SubscribeResults::Builder results) {
  const Catalog& catalog = runtime.services().catalog;
  uint64_t position = from.isOldest() ? catalog.last_lost_event(tenant) : catalog.last_event();
  if (from.isAfter()) {
    position = parse_cursor(catalog, view(from.getAfter()));
    if (position < catalog.last_lost_event(tenant)) {
      fail_as_expired();
    }
  }
  results.setSubscription(kj::heap<SubscriptionServer>(runtime, tenant, position, from.isOldest()));
  results.setCursor(cursor_at(catalog, position));
}

}  // namespace ramet
