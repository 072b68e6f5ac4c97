#include "ramet/cluster/moving/spread.h"

#include <kj/debug.h>

#include <list>

#include "ramet/actors/core/task.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/actors/vm/vm_records.h"
#include "ramet/cluster/moving/transfer_sender.h"

namespace ramet {
namespace {

using storage::PreparedHandover;
using storage::VmRecord;
using Shares = std::map<std::string, std::vector<VmId>>;  // By node.

Async<Shares> share_out(Moving& moving, Need need, uint32_t count) {
  const std::string none;
  const std::vector<Placement::Offer> offers = co_await moving.placement.offers(need, none);
  Shares shares;
  uint32_t left = count;
  for (const Placement::Offer& offer : offers) {
    for (uint32_t room = std::min(left, offer.room); room > 0; --room, --left) {
      shares[offer.node].push_back(VmId::generate());
    }
  }
  if (left > 0) {
    fail(ErrorCode::NO_CAPACITY, "no room for ", count, " VMs of ", format_bytes(need->getMemoryBytes()),
         ": the cluster has room for ", count - left);
  }
  co_return shares;
}

// The names go in the order of the ids, as the answer does.
std::map<VmId, std::string> name_by_id(const Shares& shares, const std::vector<std::string>& names) {
  std::map<VmId, std::string> named;
  for (const auto& share : shares) {
    for (const VmId& vm : share.second) {
      named[vm];
    }
  }
  auto next = named.begin();
  for (const std::string& name : names) {
    (next++)->second = name;
  }
  return named;
}

// What each node prepares for one fork.
class SpreadForks {
 public:
  SpreadForks(Moving& moving, const VmRecord& parent, const Message<msg::Taken>& taken,
              msg::Fork::Reader request, Shares shares)
      : moving_(moving),
        parent_(parent),
        traits_(inherit_traits(*parent, request)),
        manifest_(moving.backend.catalog.snapshot(SnapshotId(taken->getSnapshot().getId()))),
        lineage_(moving.backend.catalog.lineage(*parent)),
        shares_(std::move(shares)),
        names_(name_by_id(shares_, names_of_forks(request))),
        pause_nanos_(taken->getPauseNanos()),
        result_(complete(blank_result(request))) {
    handover.id = generate_id("move");
    handover.nodes.push_back(moving.peers.self());
    parties.push_back(moving.handovers.own_party(handover.id, [this] { return prepare_own(); }));
    for (const auto& share : shares_) {
      if (const std::string& node = share.first; node != moving.peers.self()) {
        TransferSender& sender = senders_.emplace_back(moving.backend.runtime, moving.peers.members, node);
        handover.nodes.push_back(node);
        parties.push_back(sender.as_party([this, &sender, node] {
          return sender.send_snapshot(SnapshotId(manifest_->getId())).then([this, node] {
            return part_of(node);
          });
        }));
      }
    }
  }

  [[nodiscard]] const IdempotentResult& result() const { return result_; }

  Handover handover;
  std::vector<Party> parties;

 private:
  // It has its parent's identity, so its first wake gives it its own.
  [[nodiscard]] VmRecord record_of(const VmId& vm) const {
    return traits_.with([&](auto root) {
      root.setId(vm.str());
      root.setName(names_.at(vm));
      begin_lifetime(root);
      root.setState(api::VmState::SUSPENDED);
      root.setTree(parent_->getTree());
      root.setGrants(moving_.backend.catalog.find_vm(VmId(parent_->getId())).value_or(parent_)->getGrants());
      root.setSize(manifest_->getSize());
      root.setGuest(manifest_->getGuest());
      root.setIdentity(manifest_->getIdentity());
      root.setSnapshot(manifest_->getId());
      root.setDisk(manifest_->getDisk());
      root.setCreatedUnixNanos(manifest_->getCreatedUnixNanos());
      root.setLastUsedUnixNanos(manifest_->getCreatedUnixNanos());
      root.getMove().setWakes(true);
    });
  }

  [[nodiscard]] IdempotentResult complete(const IdempotentResult& blank) const {
    size_t count = 0;
    for (const auto& share : shares_) {
      count += share.second.size();
    }
    std::vector<Message<api::VmInfo>> infos;
    for (const auto& [node, vms] : shares_) {
      for (const VmId& vm : vms) {
        infos.push_back(describe_new_vm(*record_of(vm), node, count).with([](auto root) {
          root.setState(api::VmState::RUNNING);
        }));
      }
    }
    std::ranges::sort(infos, {}, [](const auto& info) { return view(info->getId()); });
    return blank.with([&](auto root) {
      root.setPauseNanos(pause_nanos_);
      fill_structs(root.initVms(infos.size()), infos);
    });
  }

  [[nodiscard]] PreparedHandover part_of(const std::string& node) const {
    const std::vector<VmId> vms = shares_.contains(node) ? shares_.at(node) : std::vector<VmId>();
    return PreparedHandover::build([&](auto root) {
      root.setId(handover.id);
      auto arrivals = root.initVms(vms.size());
      for (unsigned index = 0; index < arrivals.size(); ++index) {
        arrivals[index].setRecord(*record_of(vms[index]));
        moving_.backend.catalog.vault().unseal(arrivals[index].getRecord());
        arrivals[index].setIsNew(true);
        // The first brings all the ancestors.
        auto lineage =
            arrivals[index].initLineage(1 + std::min<size_t>(lineage_.size(), index == 0 ? SIZE_MAX : 1));
        lineage[0].setId(vms[index].str());
        lineage[0].setParent(parent_->getId());
        lineage[0].setPauseNanos(pause_nanos_);
        for (unsigned depth = 1; depth < lineage.size(); ++depth) {
          lineage.setWithCaveats(depth, *lineage_[depth - 1]);
        }
      }
    });
  }

  kj::Promise<void> prepare_own() {
    const PreparedHandover own =
        part_of(moving_.peers.self()).with([&](auto root) { root.setResult(*result_); });
    return moving_.handovers.give(own);
  }

  Moving& moving_;
  VmRecord parent_;
  VmRecord traits_;
  storage::Manifest manifest_;
  std::vector<Message<records::TreeMember>> lineage_;
  Shares shares_;
  std::map<VmId, std::string> names_;
  uint64_t pause_nanos_;
  IdempotentResult result_;
  std::list<TransferSender> senders_;
};

// By now the holdings have the forks.
Async<void> require_quota(Moving& moving, std::string tenant) {
  const auto info = moving.backend.catalog.tenant(tenant);
  if (limits_vms(info->getQuota())) {
    const Holdings here = co_await moving.own_holdings(tenant);
    const Holdings elsewhere = co_await moving.backend.runtime.host().holdings_elsewhere(tenant);
    require_within_quota(*info, here + elsewhere, Growth::kNewVms);
  }
}

Async<IdempotentResult> spread_named(Moving& moving, Message<msg::Fork> request) {
  const VmId vm(request->getVm());
  const uint32_t count = request->getCount();
  const VmRecord parent = moving.backend.catalog.vm(view(request->getTenant()), vm);
  const std::string tenant = parent->getTenant();
  co_await moving.backend.repositories.make_space(tenant);

  // The parent doesn't pause for a fork that can't be.
  const Need guess = need_of(storage::Catalog::View(moving.backend.catalog), *parent).with([](auto root) {
    root.setRuns(true);
  });
  co_await share_out(moving, guess, count);
  const Message<msg::Capture> capture;
  const auto taken = co_await moving.backend.runtime.ask_vm<msg::Taken>(vm, capture);
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(moving.release_pins(std::vector(1, snapshot)));
  if (moving.backend.catalog.snapshot(snapshot)->getMemory().size() == 0) {
    fail_for_state(*moving.backend.catalog.vm(vm));
  }

  const Need need = need_of(storage::Catalog::View(moving.backend.catalog), snapshot);
  const Shares shares = co_await share_out(moving, need, count);
  const SpreadForks forks(moving, parent, taken, *request, shares);
  const std::function<kj::Promise<void>()> approve = [&]() -> kj::Promise<void> {
    return require_quota(moving, tenant);
  };
  co_await moving.handovers.run(forks.handover, forks.parties, approve);
  for (const std::string& node : forks.handover.nodes) {
    auto publishing = moving.peers.publisher.try_to_publish(node);
    co_await kj::mv(publishing);
  }
  co_return forks.result();
}

}  // namespace

Async<IdempotentResult> spread_forks(Moving& moving, Message<msg::Fork> request) {
  Host& host = moving.backend.runtime.host();
  const IdempotentResult wanted = blank_result(*request);
  const Idempotency::Claim claim = co_await host.idempotency.claim(wanted);
  if (claim.earlier) {
    co_return *claim.earlier;
  }
  const std::string tenant = request->getTenant();
  const VmNames::Names names = names_of_forks(*request);
  co_await host.vm_names.claim(tenant, names);
  bool is_held = true;
  KJ_DEFER(if (is_held) { host.vm_names.let_go(tenant, names); });
  Failure failure;
  try {
    co_return co_await spread_named(moving, request);
  } catch (...) {
    failure = current_failure();
  }
  // After `unavailable`, the hand-over may yet be committed.
  if (failure.code != ErrorCode::UNAVAILABLE) {
    is_held = false;
    co_await host.vm_names.give_up(tenant, names);
  }
  fail(failure.code, failure.message);
}

}  // namespace ramet
