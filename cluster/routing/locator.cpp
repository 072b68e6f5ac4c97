#include "ramet/cluster/routing/locator.h"

namespace ramet {
namespace {

// A thing moves far less often than a call can follow it.
constexpr unsigned kMaxMoves = 16;

[[noreturn]] void fail_as_missing(std::string_view id) {
  const std::string_view noun = is_id(VmKind::kPrefix, id)         ? VmKind::kNoun
                                : is_id(SnapshotKind::kPrefix, id) ? SnapshotKind::kNoun
                                                                   : RepositoryKind::kNoun;
  fail(ErrorCode::NOT_FOUND, "there is no ", noun, " '", id, "'");
}

}  // namespace

Async<Locator::Location> Locator::locate(std::string id, std::string tenant, Search search) {
  const std::optional<Location> found = co_await search_for(id, search);
  if (!found || (!tenant.empty() && found->tenant != tenant)) {
    fail_as_missing(id);
  }
  co_return *found;
}

Async<std::optional<Locator::Location>> Locator::search_for(std::string id, Search search) {
  co_await handovers_.when_settled(id);
  if (const std::string tenant = catalog_.tenant_of(id); !tenant.empty()) {
    co_return Location{peers_.self(), tenant};
  }
  bool has_etcd = true;
  std::string asked;
  for (unsigned moves = 0; moves < kMaxMoves; ++moves) {
    std::string owner;
    try {
      owner = co_await peers_.directory.owner(id);
    } catch (const kj::Exception&) {
      has_etcd = false;
    }
    if (owner.empty() || owner == asked) {
      break;
    }
    asked = owner;
    if (peers_.members.is_reachable(owner)) {
      if (std::optional<Location> found = co_await ask(owner, id); found) {
        co_return found;
      }
    } else if (const auto listing = co_await peers_.directory.listing(owner, id); listing) {
      co_return Location{owner, (*listing)->getTenant(), listing};
    }
  }
  if (has_etcd && search == Search::kQuick) {
    co_return std::nullopt;
  }
  co_return co_await ask_all(id, has_etcd);
}

Async<std::optional<Locator::Location>> Locator::ask(std::string node, std::string id) {
  auto request = peers_.members.peer(node).findRequest();
  request.setId(id);
  const auto response = co_await request.send();
  if (response.getTenant().size() == 0) {
    co_return std::nullopt;
  }
  co_return Location{node, response.getTenant()};
}

Async<std::optional<Locator::Location>> Locator::ask_all(std::string id, bool has_etcd) {
  using Found = std::optional<Location>;
  const auto silent = std::make_shared<std::string>();
  auto asking = peers_.members.ask_each<Found>(
      [this, id](const std::string& node) -> kj::Promise<Found> { return ask(node, id); },
      [this, silent, has_etcd](const std::string& node) {
        // Otherwise etcd knows what that node has.
        if (!has_etcd || peers_.mirror.awaits(node)) {
          *silent = node;
        }
        return kj::Promise<Found>(Found());
      });
  const kj::Array<Found> answers = co_await kj::mv(asking);
  for (const Found& found : answers) {
    if (found) {
      co_return found;
    }
  }
  if (!silent->empty()) {
    fail(ErrorCode::UNAVAILABLE, id, " may be on ", *silent, ", which can't say, and etcd ",
         has_etcd ? "has yet to hear from it" : "is down", "; try again");
  }
  co_return std::nullopt;
}

Async<void> Locator::at_owner(std::shared_ptr<LastSeen> thing, Attempt attempt, Room room) {
  const std::string id = thing->id;
  const std::string any_tenant;
  std::optional<Failure> failure;
  std::string last;
  for (unsigned moves = 0; moves < kMaxMoves; ++moves) {
    if (failure || !peers_.members.is_reachable(thing->node)) {
      const Location location = co_await locate(id, any_tenant, thing->search);
      if (location.unreachable) {
        fail(ErrorCode::UNAVAILABLE, id, " is on ", location.node, ", which is unreachable",
             peers_.members.refusal_of(location.node));
      }
      thing->node = location.node;
    }
    const std::string node = thing->node;
    // Then it was something else that wasn't found.
    if (failure && failure->code == ErrorCode::NOT_FOUND && node == last) {
      break;
    }
    last = node;
    auto calling = failure_in(kj::evalNow([&] { return attempt(node); }));
    failure = co_await kj::mv(calling);
    if (!failure) {
      co_return;
    }
    if (failure->code == ErrorCode::NO_CAPACITY && room == Room::kMove && is_id(VmKind::kPrefix, id)) {
      const bool has_moved = co_await relocate(node, id);
      if (!has_moved) {
        break;
      }
    } else if (failure->code != ErrorCode::NOT_FOUND && !storage::is_moving(*failure)) {
      break;
    }
  }
  fail(failure.value().code, failure.value().message);
}

Async<bool> Locator::relocate(std::string node, std::string id) {
  auto request = peers_.members.peer(node).relocateRequest();
  request.setVm(id);
  try {
    const auto response = co_await request.send();
    co_return response.getMoved();
  } catch (const kj::Exception& exception) {
    // The node's own refusal says more than the others'.
    if (to_failure(exception).code == ErrorCode::UNAVAILABLE) {
      throw;
    }
  }
  co_return false;
}

}  // namespace ramet
