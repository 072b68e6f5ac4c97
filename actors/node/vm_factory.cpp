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

Task<records::IdempotentResult> VmFactory::create(Message<msg::Create> request) {
  const IdempotentResult result =
      blank_result(request->getTenant(), request->getIdempotencyKey(), describe_creation(request->getSpec()));
  // First, or it might be evicted to make space for its own VM.
  const auto cached = pin_cached(*request);
  KJ_DEFER(if (cached) { release_pin(view((*cached)->getSnapshot())); });
  const auto start = [this, request, cached](NewVms batch) {
    const auto spec = request->getSpec();
    if (request->getCached().size() > 0) {
      return from_cached(std::move(batch), cached);
    }
    return spec.getSnapshot().size() > 0
               ? from_published(std::move(batch), spec.getSnapshot())
               : from_template(std::move(batch), services().guest(view(spec.getImage())));
  };
  const auto creating = once(result, Space::kMake, [=, this] {
    const auto traits = resolve_traits(services(), request->getTenant(), request->getSpec());
    return start_reserved(
        {new_ids(1), traits.with([&](auto root) { root.setBuilds(request->getBuilds()); }), result}, start);
  });
  co_return co_await creating;
}

Task<records::IdempotentResult> VmFactory::fork(Message<msg::Fork> request) {
  const VmId parent(request->getVm());
  const uint32_t count = request->getCount();
  if (count < 1 || count > api::MAX_FORK_COUNT) {
    fail(ErrorCode::INVALID_ARGUMENT, "a fork makes from 1 to ", api::MAX_FORK_COUNT, " VMs, not ", count);
  }
  const IdempotentResult result =
      blank_result(request->getTenant(), request->getIdempotencyKey(), describe_fork(parent, count));
  const auto forking = once(result, Space::kMake, [=, this] {
    const storage::VmRecord record = catalog().vm(view(request->getTenant()), parent);
    const auto traits = storage::VmRecord::build([&](auto root) {
      root.setParent(parent.str());
      root.setPolicy(record->getPolicy());
      root.setLabels(record->getLabels());
      root.setTenant(record->getTenant());
      root.setSize(record->getSize());
      root.setGrants(record->getGrants());
    });
    return start_reserved({new_ids(count), traits, result},
                          [this, parent, tree = TreeId(record->getTree())](NewVms batch) {
                            return from_parent(std::move(batch), parent, tree);
                          });
  });
  co_return co_await forking;
}

Task<records::IdempotentResult> VmFactory::take_snapshot(Message<msg::TakeSnapshot> request) {
  const IdempotentResult result =
      blank_result(request->getTenant(), request->getIdempotencyKey(), "snapshot " + fingerprint(request));
  const auto taking = once(result, Space::kMake, [=, this] { return capture(request, result); });
  co_return co_await taking;
}

Task<records::IdempotentResult> VmFactory::import_archive(Message<msg::Import> request) {
  const IdempotentResult result =
      blank_result(request->getTenant(), request->getIdempotencyKey(),
                   "import " + fingerprint(Message<records::ArchiveHeader>(request->getHeader())));
  const auto importing = once(result, Space::kMadeAlready, [=, this] {
    const auto header = request->getHeader();
    const SnapshotId snapshot(request->getSnapshot());
    if (header.isSnapshot()) {
      const auto wishes =
          name_and_labels(header.getSnapshot().getName(), header.getLabels()).with([&](auto root) {
            if (header.getSnapshot().hasEgress()) {
              root.setEgress(header.getSnapshot().getEgress());
            }
          });
      return publish(snapshot, wishes, result);
    }
    const auto traits = storage::VmRecord::build([&](auto root) {
      root.setTenant(request->getTenant());
      root.setSize(header.getSize());
      root.setPolicy(header.getVm());
      root.getPolicy().initPublicPorts(0);
      Labels(header.getLabels()).write_to(root);
    });
    return start_reserved({new_ids(1), traits, result}, [this, snapshot](NewVms batch) {
      return grow(std::move(batch), TreeId::generate(), snapshot);
    });
  });
  co_return co_await importing;
}

Task<msg::Done> VmFactory::cache_step(Message<msg::CacheStep> request) {
  const VmId vm(request->getVm());
  const std::string tenant = catalog().vm(vm)->getTenant();
  co_await monitor_.make_space(tenant);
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

Task<records::IdempotentResult> VmFactory::once(IdempotentResult wanted, Space check,
                                                std::function<Task<records::IdempotentResult>()> work) {
  const std::string tenant = wanted->getTenant();
  const std::string key = concat(tenant, "/", view(wanted->getKey()));
  std::optional<Task<records::IdempotentResult>> task;
  if (const auto found = unfinished_.find(key); found != unfinished_.end()) {
    task = found->second;
  } else if (const auto result = find_answer(catalog(), wanted)) {
    co_return *result;
  } else {
    task = with_space(tenant, check, std::move(work));
    if (wanted->getKey().size() > 0) {
      unfinished_.emplace(key, *task);
      task->on_outcome([this, key](const auto& /*outcome*/) { unfinished_.erase(key); });
    }
  }
  const IdempotentResult result = co_await *task;
  require_same_request(result, wanted);
  co_return result;
}

Task<records::IdempotentResult> VmFactory::with_space(std::string tenant, Space check,
                                                      std::function<Task<records::IdempotentResult>()> work) {
  if (check == Space::kMake) {
    co_await monitor_.make_space(tenant);
  }
  KJ_DEFER(monitor_.keep_watching());
  co_return co_await work();
}

Task<records::IdempotentResult> VmFactory::start_reserved(
    NewVms batch, std::function<Task<records::IdempotentResult>(NewVms)> start) {
  Admission& admission = services().admission;
  const Share each = Share::of(*batch.traits);
  require_vm_quota(each.tenant, batch.vms.size());
  services().admit(batch.vms, each);
  for (const VmId& vm : batch.vms) {
    unrecorded_.emplace(vm, each.tenant);
  }
  const std::string_view parent = view(batch.traits->getParent());
  const auto starting = timed<records::IdempotentResult>(parent.empty() ? Operation::CREATE : Operation::FORK,
                                                         [&] { return start_within_quota(batch, start); });
  const auto failure = co_await starting.failure();
  if (const std::chrono::nanoseconds pause(failure ? 0 : starting.await_resume()->getPauseNanos());
      pause.count() > 0) {
    services().metrics.note_time(Operation::FORK_PAUSE, pause);
  }
  for (const VmId& vm : batch.vms) {
    unrecorded_.erase(vm);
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

Task<records::IdempotentResult> VmFactory::start_within_quota(
    NewVms batch, std::function<Task<records::IdempotentResult>(NewVms)> start) {
  if (const std::string tenant = batch.traits->getTenant();
      services().settings.is_clustered && limits_vms(catalog().tenant(tenant)->getQuota())) {
    const auto checking = require_cluster_quota(tenant, Growth::kNewVms, holdings(tenant)->getVms());
    co_await checking;
  }
  const auto starting = start(batch);
  co_return co_await starting;
}

uint64_t VmFactory::count_vms(const std::string& tenant) const {
  // At one instant, since a VM has its record a moment before it leaves the unrecorded ones.
  const storage::Catalog::View now(catalog());
  uint64_t held = now.count_owned(tenant, VmKind::kPrefix);
  for (const auto& [vm, owner] : unrecorded_) {
    held += owner == tenant && !now.find_vm(vm) ? 1 : 0;
  }
  return held;
}

Holdings VmFactory::holdings(const std::string& tenant) const {
  // In this order, a VM that gets its record meanwhile is counted twice, and not never.
  const auto unrecorded = std::ranges::count_if(unrecorded_, [&](const auto& entry) {
    return entry.second == tenant && !catalog().find_vm(entry.first);
  });
  return services().holdings(tenant).with([&](auto root) { root.setVms(root.getVms() + unrecorded); });
}

Task<msg::Done> VmFactory::await_key(Message<msg::AwaitKey> request) {
  const auto found =
      unfinished_.find(concat(view(request->getTenant()), "/", view(request->getIdempotencyKey())));
  if (found != unfinished_.end()) {
    const auto task = found->second;
    co_await task.failure();
  }
  co_return {};
}

Task<msg::Done> VmFactory::settle(TreeId tree) {
  const auto actor = trees_.lease(tree, [&] { return spawn_fork_tree(self()->system(), context(), tree); });
  co_return co_await ask<msg::Done>(*actor, Message<msg::Settle>());
}

void VmFactory::require_vm_quota(const std::string& tenant, size_t count) {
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

std::optional<storage::CachedStep> VmFactory::pin_cached(msg::Create::Reader request) const {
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

Task<records::IdempotentResult> VmFactory::from_cached(NewVms batch,
                                                       std::optional<storage::CachedStep> step) {
  if (!step) {
    fail(ErrorCode::UNAVAILABLE, "a cached step was evicted meanwhile; try again");
  }
  const auto growing = grow(batch, TreeId::generate(), SnapshotId((*step)->getSnapshot()));
  if (const auto failure = co_await growing.failure(); failure && cannot_be_restored(*failure)) {
    log().warn("a cached step can't be restored: {}", failure->message);
    commit(Durability::kSynced, [&](Transaction& transaction) {
      transaction.delete_cached_step(view((*step)->getTenant()), view((*step)->getHash()));
    });
  }
  co_return co_await growing;
}

Task<records::IdempotentResult> VmFactory::from_template(NewVms batch, const StoredGuest& guest) {
  const Message<api::VmSize> size(batch.traits->getSize());
  const std::string tenant = batch.traits->getTenant();
  const auto source = templates_.lease(concat(tenant, "/", describe(*size), "/", guest.image), [&] {
    return spawn_template(self()->system(), context(), tenant, guest, size);
  });
  const auto first = co_await ask<records::Template>(*source, Message<msg::GetSnapshot>());
  // A new template is written to the room that was kept for this VM's suspension.
  services().disk.require_room("another VM");
  const auto growing = grow(batch, TreeId::generate(), SnapshotId(first->getSnapshot()));
  const auto failure = co_await growing.failure();
  if (!failure || !cannot_be_restored(*failure)) {
    co_return co_await growing;
  }
  // A template holds nobody's work, so one that is damaged, or from another CPU, is made again.
  log().warn("a template can't be restored: {}", failure->message);
  const auto again =
      Message<msg::GetSnapshot>::build([&](auto root) { root.setUnusable(first->getSnapshot()); });
  const auto second = co_await ask<records::Template>(*source, again);
  const auto regrowing = grow(batch, TreeId::generate(), SnapshotId(second->getSnapshot()));
  co_return co_await regrowing;
}

Task<records::IdempotentResult> VmFactory::from_published(NewVms batch, std::string snapshot) {
  const SnapshotId id(pin_published(batch.traits->getTenant(), snapshot)->getId());
  KJ_DEFER(release_pin(id.str()));
  const auto growing = grow(batch, TreeId::generate(), id);
  co_return co_await growing;
}

Task<records::IdempotentResult> VmFactory::from_parent(NewVms batch, VmId parent, TreeId tree) {
  const auto taken = co_await vms_.tell<msg::Taken>(naming<msg::Cut>(parent));
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(release_pin(snapshot.str()));
  batch.result = batch.result.with([&](auto root) { root.setPauseNanos(taken->getPauseNanos()); });
  const auto growing = grow(batch, tree, snapshot);
  co_return co_await growing;
}

Task<records::IdempotentResult> VmFactory::grow(NewVms batch, TreeId id, SnapshotId snapshot) {
  const auto tree = trees_.lease(id, [&] { return spawn_fork_tree(self()->system(), context(), id); });
  const auto request = Message<msg::AddMembers>::build([&](auto root) {
    root.setSnapshot(snapshot.str());
    fill_texts(root.initVms(batch.vms.size()), batch.vms);
    root.setTraits(*batch.traits);
    root.setResult(*batch.result);
  });
  const auto grown = co_await ask<records::IdempotentResult>(*tree, request);
  if (batch.traits->hasParent()) {
    hold_until_settled(tree);
  }
  co_return grown;
}

Task<msg::Done> VmFactory::hold_until_settled(Roster<TreeId, ForkTreeActor>::Lease tree) {
  ++unsettled_forks_;
  KJ_DEFER(--unsettled_forks_);
  co_return co_await ask<msg::Done>(*tree, Message<msg::Settle>());
}

Task<records::IdempotentResult> VmFactory::capture(Message<msg::TakeSnapshot> request,
                                                   IdempotentResult result) {
  const auto wishes = name_and_labels(request->getName(), request->getLabels()).with([&](auto root) {
    root.setEgress(catalog().vm(view(request->getTenant()), VmId(request->getVm()))->getPolicy().getEgress());
  });
  services().disk.require_room("the snapshot");
  catalog().require_free_name(view(request->getTenant()), view(wishes->getName()));
  const auto taken = co_await vms_.tell<msg::Taken>(naming<msg::Capture>(VmId(request->getVm())));
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(release_pin(snapshot.str()));
  const auto publishing =
      publish(snapshot, wishes, result.with([&](auto root) { root.setPauseNanos(taken->getPauseNanos()); }));
  co_return co_await publishing;
}

Task<records::IdempotentResult> VmFactory::publish(SnapshotId snapshot, storage::SnapshotInfo wishes,
                                                   IdempotentResult result) {
  if (services().settings.is_clustered && wishes->getName().size() > 0) {
    const auto claim = Message<msg::ClaimName>::build([&](auto root) {
      root.setTenant(result->getTenant());
      root.setName(wishes->getName());
    });
    co_await order<msg::Done>(claim);
  }
  const storage::Manifest manifest = catalog().snapshot(snapshot);
  const auto info = wishes.with([&](auto root) {
    root.setId(snapshot.str());
    root.setTenant(result->getTenant());
    root.setVm(manifest->getVm());
    root.setSize(manifest->getSize());
    root.setCreatedUnixNanos(manifest->getCreatedUnixNanos());
    root.setHasMemory(manifest->getMemory().size() > 0);
  });
  result = result.with([&](auto root) { root.setSnapshot(*info); });
  commit(Durability::kSynced, [&](Transaction& transaction) {
    transaction.publish(info);
    transaction.put_result(result, unix_nanos_now());
  });
  log().info("{} taken of {}", snapshot.str(), view(manifest->getVm()));
  co_return result;
}

}  // namespace ramet
