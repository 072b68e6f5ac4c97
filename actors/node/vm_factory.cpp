#include "ramet/actors/node/vm_factory.h"

#include "ramet/actors/rules/idempotency_keys.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

std::string describe(api::VmSize::Reader size) {
  return concat(size.getCpus(), "/", size.getMemoryBytes(), "/", size.getDiskBytes());
}

bool cannot_be_restored(const Failure& failure) {
  return failure.code == ErrorCode::CORRUPT || failure.code == ErrorCode::INCOMPATIBLE;
}

std::vector<VmId> new_ids(uint32_t count) {
  std::vector<VmId> ids;
  std::generate_n(std::back_inserter(ids), count, VmId::generate);
  return ids;
}

storage::SnapshotInfo name_and_labels(capnp::Text::Reader name, LabelList::Reader labels) {
  require_valid_snapshot_name(name);
  return storage::SnapshotInfo::build([&](auto root) {
    root.setName(name);
    Labels(labels).write_to(root);
  });
}

}  // namespace

Task<records::Receipt> Nursery::create(Message<msg::Create> request) {
  const Receipt receipt =
      ticket(request->getTenant(), request->getIdempotencyKey(), describe_creation(request->getSpec()));
  // First, or it might be evicted to make space for its own VM.
  const auto cached = pin_cached(*request);
  KJ_DEFER(if (cached) { release_pin(view((*cached)->getSnapshot())); });
  const auto start = [this, request, cached](Brood brood) {
    const auto spec = request->getSpec();
    if (request->getCached().size() > 0) {
      return from_cached(std::move(brood), cached);
    }
    return spec.getSnapshot().size() > 0
               ? from_published(std::move(brood), spec.getSnapshot())
               : from_template(std::move(brood), services().guest(view(spec.getImage())));
  };
  const auto creating = once(receipt, Space::kMake, [=, this] {
    const auto traits = resolve_traits(services(), request->getTenant(), request->getSpec());
    return raise({new_ids(1), traits.with([&](auto root) { root.setBuilds(request->getBuilds()); }), receipt},
                 start);
  });
  co_return co_await creating;
}

Task<records::Receipt> Nursery::fork(Message<msg::Fork> request) {
  const VmId parent(request->getVm());
  const uint32_t count = request->getCount();
  if (count < 1 || count > api::MAX_FORK_COUNT) {
    fail(ErrorCode::INVALID_ARGUMENT, "a fork makes from 1 to ", api::MAX_FORK_COUNT, " VMs, not ", count);
  }
  const Receipt receipt =
      ticket(request->getTenant(), request->getIdempotencyKey(), describe_fork(parent, count));
  const auto forking = once(receipt, Space::kMake, [=, this] {
    const storage::VmRecord record = catalog().vm(view(request->getTenant()), parent);
    const auto traits = storage::VmRecord::build([&](auto root) {
      root.setParent(parent.str());
      root.setPolicy(record->getPolicy());
      root.setLabels(record->getLabels());
      root.setTenant(record->getTenant());
      root.setSize(record->getSize());
      root.setGrants(record->getGrants());
    });
    return raise({new_ids(count), traits, receipt},
                 [this, parent, tree = TreeId(record->getTree())](Brood brood) {
                   return from_parent(std::move(brood), parent, tree);
                 });
  });
  co_return co_await forking;
}

Task<records::Receipt> Nursery::take_snapshot(Message<msg::TakeSnapshot> request) {
  const Receipt receipt =
      ticket(request->getTenant(), request->getIdempotencyKey(), "snapshot " + fingerprint(request));
  const auto taking = once(receipt, Space::kMake, [=, this] { return capture(request, receipt); });
  co_return co_await taking;
}

Task<records::Receipt> Nursery::import_archive(Message<msg::Import> request) {
  const Receipt receipt =
      ticket(request->getTenant(), request->getIdempotencyKey(),
             "import " + fingerprint(Message<records::ArchiveHeader>(request->getHeader())));
  const auto importing = once(receipt, Space::kMadeAlready, [=, this] {
    const auto header = request->getHeader();
    const SnapshotId snapshot(request->getSnapshot());
    if (header.isSnapshot()) {
      const auto wishes =
          name_and_labels(header.getSnapshot().getName(), header.getLabels()).with([&](auto root) {
            if (header.getSnapshot().hasEgress()) {
              root.setEgress(header.getSnapshot().getEgress());
            }
          });
      return publish(snapshot, wishes, receipt);
    }
    const auto traits = storage::VmRecord::build([&](auto root) {
      root.setTenant(request->getTenant());
      root.setSize(header.getSize());
      root.setPolicy(header.getVm());
      root.getPolicy().initPublicPorts(0);
      Labels(header.getLabels()).write_to(root);
    });
    return raise({new_ids(1), traits, receipt}, [this, snapshot](Brood brood) {
      return grow(std::move(brood), TreeId::generate(), snapshot);
    });
  });
  co_return co_await importing;
}

Task<msg::Done> Nursery::cache_step(Message<msg::CacheStep> request) {
  const VmId vm(request->getVm());
  const std::string tenant = catalog().vm(vm)->getTenant();
  co_await steward_.make_space(tenant);
  const auto taken = co_await vms_.tell<msg::Taken>(naming<msg::Capture>(vm));
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(release_pin(snapshot.str()));
  commit(Durability::kSynced, [&](Transaction& transaction) {
    transaction.put_cached_step(storage::CachedStep::build([&](auto root) {
      root.setTenant(tenant);
      root.setHash(request->getHash());
      root.setSnapshot(snapshot.str());
      root.setLastUsedUnixNanos(unix_nanos_now());
    }));
  });
  co_return {};
}

Task<records::Receipt> Nursery::once(Receipt wanted, Space check,
                                     std::function<Task<records::Receipt>()> work) {
  const std::string tenant = wanted->getTenant();
  const std::string key = concat(tenant, "/", view(wanted->getKey()));
  std::optional<Task<records::Receipt>> task;
  if (const auto found = unfinished_.find(key); found != unfinished_.end()) {
    task = found->second;
  } else if (const auto receipt = find_answer(catalog(), wanted)) {
    co_return *receipt;
  } else {
    task = with_space(tenant, check, std::move(work));
    if (wanted->getKey().size() > 0) {
      unfinished_.emplace(key, *task);
      task->on_outcome([this, key](const auto& /*outcome*/) { unfinished_.erase(key); });
    }
  }
  const Receipt receipt = co_await *task;
  require_same_request(receipt, wanted);
  co_return receipt;
}

Task<records::Receipt> Nursery::with_space(std::string tenant, Space check,
                                           std::function<Task<records::Receipt>()> work) {
  if (check == Space::kMake) {
    co_await steward_.make_space(tenant);
  }
  KJ_DEFER(steward_.patrol());
  co_return co_await work();
}

Task<records::Receipt> Nursery::raise(Brood brood, std::function<Task<records::Receipt>(Brood)> start) {
  Admission& admission = services().admission;
  const Share each = Share::of(*brood.traits);
  require_vm_quota(each.tenant, brood.vms.size());
  services().admit(brood.vms, each);
  for (const VmId& vm : brood.vms) {
    unborn_.emplace(vm, each.tenant);
  }
  const std::string_view parent = view(brood.traits->getParent());
  const auto starting = timed<records::Receipt>(parent.empty() ? Operation::CREATE : Operation::FORK,
                                                [&] { return start_within_quota(brood, start); });
  const auto failure = co_await starting.failure();
  if (const std::chrono::nanoseconds pause(failure ? 0 : starting.await_resume()->getPauseNanos());
      pause.count() > 0) {
    services().meters.note_time(Operation::FORK_PAUSE, pause);
  }
  for (const VmId& vm : brood.vms) {
    unborn_.erase(vm);
    if (failure) {
      admission.release(vm);
    } else {
      log().info("{} {}{}", vm.str(), parent.empty() ? "created" : "forked from ", parent);
      admission.mark_started(vm);
      vms_.attend(vm);
    }
  }
  co_return co_await starting;
}

Task<records::Receipt> Nursery::start_within_quota(Brood brood,
                                                   std::function<Task<records::Receipt>(Brood)> start) {
  if (const std::string tenant = brood.traits->getTenant();
      services().settings.is_clustered && limits_vms(catalog().tenant(tenant)->getQuota())) {
    const auto checking = require_cluster_quota(tenant, Growth::kNewVms, holdings(tenant)->getVms());
    co_await checking;
  }
  const auto starting = start(brood);
  co_return co_await starting;
}

uint64_t Nursery::count_vms(const std::string& tenant) const {
  // At one instant, since a VM has its record a moment before it leaves the unborn.
  const storage::Catalog::View now(catalog());
  uint64_t held = now.count_owned(tenant, VmKind::kPrefix);
  for (const auto& [vm, owner] : unborn_) {
    held += owner == tenant && !now.find_vm(vm) ? 1 : 0;
  }
  return held;
}

Holdings Nursery::holdings(const std::string& tenant) const {
  // In this order, a VM that gets its record meanwhile is counted twice, and not never.
  const auto unborn = std::ranges::count_if(
      unborn_, [&](const auto& entry) { return entry.second == tenant && !catalog().find_vm(entry.first); });
  return services().holdings(tenant).with([&](auto root) { root.setVms(root.getVms() + unborn); });
}

Task<msg::Done> Nursery::await_key(Message<msg::AwaitKey> request) {
  const auto found =
      unfinished_.find(concat(view(request->getTenant()), "/", view(request->getIdempotencyKey())));
  if (found != unfinished_.end()) {
    const auto task = found->second;
    co_await task.failure();
  }
  co_return {};
}

Task<msg::Done> Nursery::settle(TreeId tree) {
  const auto actor = trees_.lease(tree, [&] { return spawn_fork_tree(self()->system(), context(), tree); });
  co_return co_await ask<msg::Done>(*actor, Message<msg::Settle>());
}

void Nursery::require_vm_quota(const std::string& tenant, size_t count) {
  const uint64_t quota = catalog().tenant(tenant)->getQuota().getVms();
  if (quota == 0) {
    return;
  }
  const uint64_t held = count_vms(tenant);
  if (held + count > quota) {
    fail(ErrorCode::QUOTA_EXCEEDED, "tenant ", tenant, " has ", held, " of its ", quota,
         " VMs, and this needs ", count, " more");
  }
}

std::optional<storage::CachedStep> Nursery::pin_cached(msg::Create::Reader request) const {
  std::optional<storage::CachedStep> step;
  if (request.getCached().size() > 0) {
    commit(Durability::kDeferred, [&](Transaction& transaction) {
      if (step = transaction.find_cached_step(view(request.getTenant()), view(request.getCached())); step) {
        transaction.pin(view((*step)->getSnapshot()));
        transaction.put_cached_step(
            step->with([](auto root) { root.setLastUsedUnixNanos(unix_nanos_now()); }));
      }
    });
  }
  return step;
}

Task<records::Receipt> Nursery::from_cached(Brood brood, std::optional<storage::CachedStep> step) {
  if (!step) {
    fail(ErrorCode::UNAVAILABLE, "a cached step was evicted meanwhile; try again");
  }
  const auto growing = grow(brood, TreeId::generate(), SnapshotId((*step)->getSnapshot()));
  if (const auto failure = co_await growing.failure(); failure && cannot_be_restored(*failure)) {
    log().warn("a cached step can't be restored: {}", failure->message);
    commit(Durability::kSynced, [&](Transaction& transaction) {
      transaction.delete_cached_step(view((*step)->getTenant()), view((*step)->getHash()));
    });
  }
  co_return co_await growing;
}

Task<records::Receipt> Nursery::from_template(Brood brood, const StoredGuest& guest) {
  const Message<api::VmSize> size(brood.traits->getSize());
  const std::string tenant = brood.traits->getTenant();
  const auto source = templates_.lease(concat(tenant, "/", describe(*size), "/", guest.image), [&] {
    return spawn_template(self()->system(), context(), tenant, guest, size);
  });
  const auto first = co_await ask<records::Template>(*source, Message<msg::GetSnapshot>());
  // A new template is written to the room that was kept for this VM's suspension.
  services().disk.require_room("another VM");
  const auto growing = grow(brood, TreeId::generate(), SnapshotId(first->getSnapshot()));
  const auto failure = co_await growing.failure();
  if (!failure || !cannot_be_restored(*failure)) {
    co_return co_await growing;
  }
  // A template holds nobody's work, so one that is damaged, or from another CPU, is made again.
  log().warn("a template can't be restored: {}", failure->message);
  const auto again =
      Message<msg::GetSnapshot>::build([&](auto root) { root.setUnusable(first->getSnapshot()); });
  const auto second = co_await ask<records::Template>(*source, again);
  const auto regrowing = grow(brood, TreeId::generate(), SnapshotId(second->getSnapshot()));
  co_return co_await regrowing;
}

Task<records::Receipt> Nursery::from_published(Brood brood, std::string snapshot) {
  const SnapshotId id(pin_published(brood.traits->getTenant(), snapshot)->getId());
  KJ_DEFER(release_pin(id.str()));
  const auto growing = grow(brood, TreeId::generate(), id);
  co_return co_await growing;
}

Task<records::Receipt> Nursery::from_parent(Brood brood, VmId parent, TreeId tree) {
  const auto taken = co_await vms_.tell<msg::Taken>(naming<msg::Cut>(parent));
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(release_pin(snapshot.str()));
  brood.receipt = brood.receipt.with([&](auto root) { root.setPauseNanos(taken->getPauseNanos()); });
  const auto growing = grow(brood, tree, snapshot);
  co_return co_await growing;
}

Task<records::Receipt> Nursery::grow(Brood brood, TreeId id, SnapshotId snapshot) {
  const auto tree = trees_.lease(id, [&] { return spawn_fork_tree(self()->system(), context(), id); });
  const auto request = Message<msg::Grow>::build([&](auto root) {
    root.setSnapshot(snapshot.str());
    fill_texts(root.initVms(brood.vms.size()), brood.vms);
    root.setTraits(*brood.traits);
    root.setReceipt(*brood.receipt);
  });
  const auto grown = co_await ask<records::Receipt>(*tree, request);
  if (brood.traits->hasParent()) {
    hold_until_settled(tree);
  }
  co_return grown;
}

Task<msg::Done> Nursery::hold_until_settled(Roster<TreeId, ForkTreeActor>::Lease tree) {
  ++unsettled_forks_;
  KJ_DEFER(--unsettled_forks_);
  co_return co_await ask<msg::Done>(*tree, Message<msg::Settle>());
}

Task<records::Receipt> Nursery::capture(Message<msg::TakeSnapshot> request, Receipt receipt) {
  const auto wishes = name_and_labels(request->getName(), request->getLabels()).with([&](auto root) {
    root.setEgress(catalog().vm(view(request->getTenant()), VmId(request->getVm()))->getPolicy().getEgress());
  });
  services().disk.require_room("the snapshot");
  catalog().require_free_name(view(request->getTenant()), view(wishes->getName()));
  const auto taken = co_await vms_.tell<msg::Taken>(naming<msg::Capture>(VmId(request->getVm())));
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(release_pin(snapshot.str()));
  const auto publishing =
      publish(snapshot, wishes, receipt.with([&](auto root) { root.setPauseNanos(taken->getPauseNanos()); }));
  co_return co_await publishing;
}

Task<records::Receipt> Nursery::publish(SnapshotId snapshot, storage::SnapshotInfo wishes, Receipt receipt) {
  if (services().settings.is_clustered && wishes->getName().size() > 0) {
    const auto claim = Message<msg::ClaimName>::build([&](auto root) {
      root.setTenant(receipt->getTenant());
      root.setName(wishes->getName());
    });
    co_await order<msg::Done>(claim);
  }
  const storage::Manifest manifest = catalog().snapshot(snapshot);
  const auto info = wishes.with([&](auto root) {
    root.setId(snapshot.str());
    root.setTenant(receipt->getTenant());
    root.setVm(manifest->getVm());
    root.setSize(manifest->getSize());
    root.setCreatedUnixNanos(manifest->getCreatedUnixNanos());
    root.setHasMemory(manifest->getMemory().size() > 0);
  });
  receipt = receipt.with([&](auto root) { root.setSnapshot(*info); });
  commit(Durability::kSynced, [&](Transaction& transaction) {
    transaction.publish(info);
    transaction.put_receipt(receipt, unix_nanos_now());
  });
  log().info("{} taken of {}", snapshot.str(), view(manifest->getVm()));
  co_return receipt;
}

}  // namespace ramet
