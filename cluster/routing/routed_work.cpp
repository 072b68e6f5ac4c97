#include "ramet/cluster/routing/routed.h"

namespace ramet {
namespace {

// A create may be tried on several nodes, each of which ends the sink that it is given.
class EndlessSink final : public api::ByteSink::Server {
 public:
  explicit EndlessSink(api::ByteSink::Client sink) : sink_(kj::mv(sink)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    allow_cancellation(context);
    return same_request(context, sink_, &api::ByteSink::Client::writeRequest).send();
  }

  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }

  api::ByteSink::Client sink_;
};

class Creation {
 public:
  Creation(Cluster& cluster, Rights rights, Message<api::VmSpec> spec, std::string key, OptionalSink output)
      : cluster_(cluster),
        rights_(std::move(rights)),
        spec_(std::move(spec)),
        key_(std::move(key)),
        output_(kj::mv(output)) {}

  Async<Message<api::VmInfo>> run() {
    KJ_DEFER(if (output_) { end_sink(*output_).detach([](kj::Exception&& /*the_caller_is_gone*/) {}); });
    cluster_.mirror.require_etcd();
    std::vector<std::string> nodes;
    // A snapshot's own node lacks nothing, so the others are asked only if that refuses.
    if (const std::optional<Locator::Location> home = co_await find_snapshot(); home) {
      bool has_succeeded = false;
      if (!cluster_.members.is_draining(home->node) && cluster_.members.has_lease(home->node)) {
        has_succeeded = co_await try_on(home->node);
      }
      if (has_succeeded) {
        co_return info_;
      }
      nodes = co_await borrowers(home->node);
    } else {
      nodes = cluster_.placement.candidates(affinity());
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
        snapshot_ = cluster_.catalog.snapshot_id(rights_.tenant(), view(spec_->getSnapshot())).str();
        const Locator::Location home = co_await cluster_.locator.locate(snapshot_, rights_.tenant());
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
      auto request = cluster_.members.peer(node).snapshotNeedRequest();
      request.setSnapshot(snapshot_);
      return request.send().then([need](auto response) { *need = Need(response.getNeed()); });
    };
    const LastSeen thing = last_seen(snapshot_, home);
    co_await cluster_.locator.at_owner(thing, ask);
    const std::vector<Placement::Offer> offers = co_await cluster_.placement.offers(*need, home);
    std::vector<std::string> nodes;
    std::ranges::transform(offers, std::back_inserter(nodes), &Placement::Offer::node);
    co_return nodes;
  }

  // Returns false if another node might do.
  Async<bool> try_on(std::string node) {
    const std::function<kj::Promise<void>(bool)> work = [this, node](bool is_answered) -> kj::Promise<void> {
      return create_on(node, is_answered);
    };
    const auto memory = spec_->getMemory();
    cluster_.placement.note_placed(node, memory.isBytes()
                                             ? std::min(memory.getBytes(), api::MAX_MEMORY_BYTES)
                                             : cluster_.runtime.services().settings.default_memory_bytes);
    const std::optional<Failure> failure =
        co_await failure_in(make_on(cluster_, node, rights_.tenant(), key_, work));
    if (failure && failure->code != ErrorCode::NO_CAPACITY && failure->code != ErrorCode::INCOMPATIBLE) {
      fail(failure->code, failure->message);
    }
    if (failure) {
      refusal_ = {failure->code, concat(node, " refuses: ", failure->message)};
    }
    co_return !failure;
  }

  Async<void> create_on(std::string node, bool is_answered) {
    std::shared_ptr<void> loan;
    if (const std::string snapshot = spec_->getSnapshot(); !snapshot.empty() && !is_answered) {
      loan = co_await borrow(cluster_, node, rights_.tenant(), snapshot);
    }
    auto request = cluster_.tenant_on(node, rights_).createRequest();
    request.setSpec(*spec_);
    request.setIdempotencyKey(key_);
    if (output_) {
      request.setOutput(kj::heap<EndlessSink>(*output_));
    }
    const auto response = co_await request.send();
    info_ = Message<api::VmInfo>(response.getInfo());
  }

  Cluster& cluster_;
  Rights rights_;
  Message<api::VmSpec> spec_;
  std::string key_;
  OptionalSink output_;
  std::string snapshot_;
  Message<api::VmInfo> info_;
  Failure refusal_;
};

}  // namespace

api::Vm::Client vm_on(Cluster& cluster, const std::string& node, const std::string& id) {
  auto request = cluster.tenant_on(node).getVmRequest();
  request.setId(id);
  return request.send().getVm();
}

Message<api::VmInfo> as_unreachable(records::Listing::Reader listing) {
  return Message<api::VmInfo>(listing.getVm()).with([&](auto root) {
    root.setNode(listing.getNode());
    root.setState(api::VmState::UNREACHABLE);
    root.setCause(api::Cause::FAULT);
    root.setReason("its node is unreachable");
    root.setVmmPid(0);
  });
}

Async<void> make_on(Cluster& cluster, std::string node, std::string tenant, std::string key,
                    std::function<kj::Promise<void>(bool)> work) {
  cluster.members.require_lease(node);
  peer::Hold::Client hold = nullptr;
  bool is_answered = false;
  if (!key.empty()) {
    auto request = cluster.members.peer(node).holdKeyRequest();
    request.setTenant(tenant);
    request.setKey(key);
    auto response = co_await request.send();
    hold = response.getHold();
    is_answered = response.getAnswered();
  }
  co_await work(is_answered);
  co_await try_to_publish(cluster, node);
  if (is_answered) {
    hold = nullptr;
    co_await require_things_of_key(cluster, node, tenant, key);
  }
}

Async<void> require_things_of_key(Cluster& cluster, std::string node, std::string tenant, std::string key) {
  auto request = cluster.members.peer(node).resultRequest();
  request.setTenant(tenant);
  request.setKey(key);
  const auto response = co_await request.send();
  const std::vector<std::string> things = things_of(response.getResult());
  for (const std::string& id : things) {
    auto locating = failure_in(done<Locator::Location>(cluster.locator.locate(id, tenant)));
    const std::optional<Failure> failure = co_await kj::mv(locating);
    if (failure && failure->code == ErrorCode::NOT_FOUND) {
      fail_as_deleted(response.getResult(), id);
    }
  }
}

kj::Promise<void> try_to_publish(Cluster& cluster, const std::string& node) {
  return done(failure_in(cluster.publish(node)));
}

Async<std::shared_ptr<void>> borrow(Cluster& cluster, std::string node, std::string tenant,
                                    std::string id_or_name) {
  const std::string id = cluster.catalog.snapshot_id(tenant, id_or_name).str();
  const Locator::Location location = co_await cluster.locator.locate(id, tenant);
  const auto loan = std::make_shared<peer::Hold::Client>(nullptr);
  const Locator::Attempt ask = [&cluster, id, node, loan](const std::string& owner) {
    auto request = cluster.members.peer(owner).lendRequest();
    request.setSnapshot(id);
    request.setBorrower(node);
    return request.send().then([loan](auto response) { *loan = response.getLoan(); });
  };
  const LastSeen thing = last_seen(id, location.node);
  co_await cluster.locator.at_owner(thing, ask);
  co_return loan;
}

Async<Message<api::VmInfo>> place_vm(Cluster& cluster, Rights rights, Message<api::VmSpec> spec,
                                     std::string key, OptionalSink output) {
  Creation creation(cluster, std::move(rights), std::move(spec), std::move(key), kj::mv(output));
  co_return co_await creation.run();
}

}  // namespace ramet
