#include "ramet/cluster/routing/creation.h"

#include <algorithm>

#include "ramet/schema/rpc/byte_streams.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {
namespace {

// A create may be tried on several nodes, each of which ends the sink that it is given.
class EndlessSink final : public CancellableServer<api::ByteSink> {
 public:
  explicit EndlessSink(api::ByteSink::Client sink) : sink_(kj::mv(sink)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    return same_request(context, sink_, &api::ByteSink::Client::writeRequest).send();
  }

  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }

  api::ByteSink::Client sink_;
};

class Creation {
 public:
  Creation(Routing& routing, Rights rights, Message<api::VmSpec> spec, std::string key, OptionalSink output)
      : routing_(routing),
        rights_(std::move(rights)),
        spec_(std::move(spec)),
        key_(std::move(key)),
        output_(kj::mv(output)) {}

  Async<Message<api::VmInfo>> run() {
    KJ_DEFER(if (output_) { end_sink(*output_).detach([](kj::Exception&& /*the_caller_is_gone*/) {}); });
    routing_.peers.mirror.require_etcd();
    std::vector<std::string> nodes;
    // A snapshot's own node lacks nothing, so the others are asked only if that refuses.
    if (const std::optional<Locator::Location> home = co_await find_snapshot(); home) {
      bool has_succeeded = false;
      if (!routing_.peers.members.is_draining(home->node) && routing_.peers.members.has_lease(home->node)) {
        has_succeeded = co_await try_on(home->node);
      }
      if (has_succeeded) {
        co_return info_;
      }
      nodes = co_await borrowers(home->node);
    } else {
      nodes = routing_.placement.candidates(affinity());
    }
    for (const std::string& node : nodes) {
      const bool has_succeeded = co_await try_on(node);
      if (has_succeeded) {
        co_return info_;
      }
    }
    fail(refusal_.code, nodes.size() > 1 ? "no node can take it; " : "", refusal_.message);
  }

 private:
  // Cached steps are each node's own.
  [[nodiscard]] std::string affinity() const {
    return spec_->hasRecipe() ? rights_.tenant() + fingerprint(Message<api::Recipe>(spec_->getRecipe())) : "";
  }

  // One that is missing is no failure yet: the key may have its answer.
  Async<std::optional<Locator::Location>> find_snapshot() {
    try {
      if (spec_->getSnapshot().size() > 0) {
        snapshot_ = routing_.backend.catalog.snapshot_id(rights_.tenant(), view(spec_->getSnapshot())).str();
        const Locator::Location home = co_await routing_.locator.locate(snapshot_, rights_.tenant());
        if (!home.unreachable) {
          co_return home;
        }
      }
    } catch (const kj::Exception& exception) {
      if (to_failure(exception).code != ErrorCode::NOT_FOUND) {
        throw;
      }
    }
    co_return std::nullopt;
  }

  Async<std::vector<std::string>> borrowers(std::string home) {
    const auto need = std::make_shared<Need>();
    const Locator::Attempt ask = [this, need](const std::string& node) {
      auto request = routing_.peers.members.peer(node).snapshotNeedRequest();
      request.setSnapshot(snapshot_);
      return request.send().then([need](auto response) { *need = Need(response.getNeed()); });
    };
    const auto thing = last_seen(snapshot_, home);
    co_await routing_.locator.at_owner(thing, ask);
    const std::vector<Placement::Offer> offers = co_await routing_.placement.offers(*need, home);
    std::vector<std::string> nodes;
    std::ranges::transform(offers, std::back_inserter(nodes), &Placement::Offer::node);
    co_return nodes;
  }

  // Returns false if another node might do.
  Async<bool> try_on(std::string node) {
    const Locator::Attempt work = [this](const std::string& chosen) -> kj::Promise<void> {
      return create_on(chosen);
    };
    const auto memory = spec_->getMemory();
    routing_.placement.note_placed(
        node, memory.isBytes() ? std::min(memory.getBytes(), api::MAX_MEMORY_BYTES)
                               : routing_.backend.runtime.services().settings.default_memory_bytes);
    auto making = failure_in(kj::evalNow([&] { return routing_.make_on(node, work); }));
    const std::optional<Failure> failure = co_await kj::mv(making);
    if (failure && failure->code != ErrorCode::NO_CAPACITY && failure->code != ErrorCode::INCOMPATIBLE) {
      fail(failure->code, failure->message);
    }
    if (failure) {
      refusal_ = {failure->code, concat(node, " refuses: ", failure->message)};
    }
    co_return !failure;
  }

  Async<void> create_on(std::string node) {
    std::shared_ptr<void> loan;
    std::optional<Failure> not_lent;
    try {
      if (const std::string snapshot = spec_->getSnapshot(); !snapshot.empty()) {
        loan = co_await borrow(routing_, node, rights_.tenant(), snapshot);
      } else if (const auto image =
                     routing_.backend.catalog.find_image(rights_.tenant(), view(spec_->getImage()))) {
        loan = co_await borrow(routing_, node, rights_.tenant(), image->str());
      }
    } catch (const kj::Exception& exception) {
      // A request that its key has answered before needs no snapshot.
      if (key_.empty()) {
        throw;
      }
      not_lent = to_failure(exception);
    }
    auto request = routing_.tenant_on(node, rights_).createRequest();
    request.setSpec(*spec_);
    request.setIdempotencyKey(key_);
    if (output_) {
      request.setOutput(kj::heap<EndlessSink>(*output_));
    }
    try {
      const auto response = co_await request.send();
      info_ = Message<api::VmInfo>(response.getInfo());
    } catch (const kj::Exception& exception) {
      if (not_lent && not_lent->code != ErrorCode::NOT_FOUND &&
          to_failure(exception).code == ErrorCode::NOT_FOUND) {
        fail(not_lent->code, not_lent->message);
      }
      throw;
    }
  }

  Routing& routing_;
  Rights rights_;
  Message<api::VmSpec> spec_;
  std::string key_;
  OptionalSink output_;
  std::string snapshot_;
  Message<api::VmInfo> info_;
  Failure refusal_;
};

}  // namespace

Async<std::shared_ptr<void>> borrow(Routing& routing, std::string node, std::string tenant,
                                    std::string id_or_name) {
  const std::string id = routing.backend.catalog.snapshot_id(tenant, id_or_name).str();
  const Locator::Location location = co_await routing.locator.locate(id, tenant);
  const auto loan = std::make_shared<peer::Hold::Client>(nullptr);
  const Locator::Attempt ask = [&routing, id, node, loan](const std::string& owner) {
    auto request = routing.peers.members.peer(owner).lendRequest();
    request.setSnapshot(id);
    request.setBorrower(node);
    return request.send().then([loan](auto response) { *loan = response.getLoan(); });
  };
  const auto thing = last_seen(id, location.node);
  co_await routing.locator.at_owner(thing, ask);
  co_return loan;
}

Async<Message<api::VmInfo>> place_vm(Routing& routing, Rights rights, Message<api::VmSpec> spec,
                                     std::string key, OptionalSink output) {
  Creation creation(routing, std::move(rights), std::move(spec), std::move(key), kj::mv(output));
  co_return co_await creation.run();
}

}  // namespace ramet
