#include "ramet/actors/node/vm_factory.h"

#include "ramet/actors/rules/queries.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/actors/snapshot/snapshot_actor.h"
#include "ramet/actors/snapshot/template_actor.h"
#include "ramet/actors/tree/fork_tree_actor.h"
#include "ramet/actors/vm/vm_actor.h"
#include "ramet/storage/catalog/changes/caches.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

bool cannot_be_restored(const Failure& failure) {
  return failure.code == ErrorCode::CORRUPT || failure.code == ErrorCode::INCOMPATIBLE;
}

VmNames::Names name_unless_empty(capnp::Text::Reader name) {
  return name.size() == 0 ? VmNames::Names() : VmNames::Names{name};
}

std::vector<VmId> new_ids(uint32_t count) {
  std::vector<VmId> ids;
  std::generate_n(std::back_inserter(ids), count, VmId::generate);
  return ids;
}

}  // namespace

Task<records::IdempotentResult> VmFactory::create(Message<msg::Create> request) {
  const std::string tenant = request->getResult().getTenant();
  // First, or it might be evicted to make space for its own VM.
  const auto cached = pin_cached(*request);
  KJ_DEFER(if (cached) { release_pin(view((*cached)->getSnapshot())); });
  const auto ready = std::make_shared<std::optional<VmPool::Ready>>();
  const auto start = [this, request, tenant, cached, ready](NewVms batch) {
    const auto spec = request->getSpec();
    if (request->getCached().size() > 0) {
      return from_cached(std::move(batch), cached);
    }
    return spec.getSnapshot().size() > 0
               ? from_published(std::move(batch), spec.getSnapshot())
               : from_template(std::move(batch), services().guest(tenant, view(spec.getImage())), *ready);
  };
  co_await monitor_.make_space(tenant);
  const auto traits = resolve_traits(services(), tenant, request->getSpec()).with([&](auto root) {
    root.setBuilds(request->getBuilds());
    // It begins at its snapshot's size, so it needs room for that.
    if (const auto source = view(request->getSpec().getSnapshot()); !source.empty() && !cached) {
      root.setSize(catalog().published(tenant, source)->getSize());
    }
  });
  if (const auto spec = request->getSpec(); request->getCached().size() + spec.getSnapshot().size() == 0) {
    *ready = pool_.take(tenant, traits->getSize(), services().guest(tenant, view(spec.getImage())).image);
  }
  const std::vector<VmId> vms(1, *ready ? VmId((*ready)->vmm->getVm()) : VmId::generate());
  const auto creating = start_reserved(
      {vms, traits, IdempotentResult(request->getResult()), name_unless_empty(request->getSpec().getName())},
      start);
  co_await creating.failure();
  if (*ready) {
    pool_.give_back(**ready);
  }
  co_return co_await creating;
}

Task<records::IdempotentResult> VmFactory::fork(Message<msg::Fork> request) {
  if (const uint32_t count = request->getCount(); count < 1 || count > api::MAX_FORK_COUNT) {
    fail(ErrorCode::INVALID_ARGUMENT, "a fork makes from 1 to ", api::MAX_FORK_COUNT, " VMs, not ", count);
  }
  const IdempotentResult blank = blank_result(*request);
  const auto forking = once(blank, [=, this] { return fork_now(request, blank); });
  co_return co_await forking;
}

Task<records::IdempotentResult> VmFactory::fork_now(Message<msg::Fork> request, IdempotentResult blank) {
  const std::string tenant = request->getTenant();
  co_await monitor_.make_space(tenant);
  const VmId parent(request->getVm());
  const storage::VmRecord record = catalog().vm(tenant, parent);
  const NewVms forks{new_ids(request->getCount()), inherit_traits(*record, *request), blank,
                     names_of_forks(*request)};
  const auto forking = start_reserved(forks, [this, parent, tree = TreeId(record->getTree())](NewVms batch) {
    return from_parent(std::move(batch), parent, tree);
  });
  co_return co_await forking;
}

// An import has made its space before it received its archive.
Task<records::IdempotentResult> VmFactory::import_archive(Message<msg::Import> request) {
  const IdempotentResult result =
      blank_result(request->getTenant(), request->getIdempotencyKey(),
                   concat("import ", fingerprint(Message<records::ArchiveHeader>(request->getHeader())),
                          view(request->getVmName())));
  const auto importing = once(result, [=, this] {
    const auto header = request->getHeader();
    const SnapshotId snapshot(request->getSnapshot());
    if (header.isSnapshot()) {
      const auto publication = Message<msg::Publish>::build([&](auto root) {
        root.setWishes(*name_and_labels(header.getSnapshot().getName(), header.getLabels()));
        if (header.getSnapshot().hasEgress()) {
          root.getWishes().setEgress(header.getSnapshot().getEgress());
        }
        root.setResult(*result);
      });
      return ask<records::IdempotentResult>(snapshot_actor(context(), snapshot), publication);
    }
    const auto traits = storage::VmRecord::build([&](auto root) {
      root.setTenant(request->getTenant());
      root.setSize(header.getSize());
      root.setPolicy(header.getVm());
      root.getPolicy().initPublicPorts(0);
      Labels(header.getLabels()).write_to(root);
    });
    return start_reserved({new_ids(1), traits, result, name_unless_empty(request->getVmName())},
                          [this, snapshot](NewVms batch) {
                            return add_to_tree(std::move(batch), TreeId::generate(), snapshot);
                          });
  });
  co_return co_await importing;
}

Task<records::IdempotentResult> VmFactory::start_reserved(
    NewVms batch, std::function<Task<records::IdempotentResult>(NewVms)> start) {
  Admission& admission = services().admission;
  const Share each = Share::of(*batch.traits);
  require_vm_quota(each.tenant, batch.vms.size());
  if (services().bucket) {
    co_await drop_layers(services().disk.bytes_to_run(batch.vms.size(), each.memory_bytes));
    require_vm_quota(each.tenant, batch.vms.size());
  }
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
      ask(vm_actor(context(), vm), Message<msg::Attend>());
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
  const auto starting = batch.names.empty() ? start(batch) : start_named(batch, start);
  co_return co_await starting;
}

Task<records::IdempotentResult> VmFactory::start_named(
    NewVms batch, std::function<Task<records::IdempotentResult>(NewVms)> start) {
  const std::string tenant = batch.traits->getTenant();
  const VmNames::Names names = batch.names;
  const auto claiming =
      effect([tenant, names](Host& host) -> kj::Promise<void> { return host.vm_names.claim(tenant, names); });
  co_await claiming;
  // `start` may also throw at once.
  const auto attempt = [&]() -> Task<records::IdempotentResult> { co_return co_await start(batch); };
  const auto starting = attempt();
  if (co_await starting.failure()) {
    const auto releasing =
        effect([tenant, names](Host& host) { return host.vm_names.give_up(tenant, names); });
    co_await releasing;
  } else {
    effect([tenant, names](Host& host) { host.vm_names.let_go(tenant, names); });
  }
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
      if (step =
              transaction.find_cached_step(view(request.getResult().getTenant()), view(request.getCached()));
          step) {
        transaction.pin(view((*step)->getSnapshot()));
        storage::put_cached_step(transaction,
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
  const auto growing = add_to_tree(batch, TreeId::generate(), SnapshotId((*step)->getSnapshot()));
  if (const auto failure = co_await growing.failure(); failure && cannot_be_restored(*failure)) {
    log().warn("a cached step can't be restored: {}", failure->message);
    commit(Durability::kSynced, [&](Transaction& transaction) {
      storage::delete_cached_step(transaction, view((*step)->getTenant()), view((*step)->getHash()));
    });
  }
  co_return co_await growing;
}

Task<records::IdempotentResult> VmFactory::from_template(NewVms batch, StoredGuest guest,
                                                         std::optional<VmPool::Ready>& ready) {
  const Message<api::VmSize> size(batch.traits->getSize());
  const std::string tenant = batch.traits->getTenant();
  // A tenant's image may be deleted while it boots.
  if (guest.snapshot) {
    commit(Durability::kDeferred, [&](Transaction& transaction) {
      transaction.pin(view(transaction.snapshot(*guest.snapshot)->getId()));
    });
  }
  KJ_DEFER(if (guest.snapshot) { release_pin(guest.snapshot->str()); });
  co_await fetch_layers(guest.root_layer);
  const TemplateActor source = template_actor(context(), tenant, guest, size);
  const auto first = co_await ask<records::Template>(source, Message<msg::GetSnapshot>());
  // A new template is written to the room that was kept for this VM's suspension.
  services().disk.require_room("another VM");
  pool_.note_use(first);
  const auto growing = ready ? from_pool(batch, first, ready)
                             : add_to_tree(batch, TreeId::generate(), SnapshotId(first->getSnapshot()));
  const auto failure = co_await growing.failure();
  if (!failure ||
      (!cannot_be_restored(*failure) && catalog().find_snapshot(SnapshotId(first->getSnapshot())))) {
    co_return co_await growing;
  }
  // A template holds nobody's work, so one that is damaged, from another CPU or gone by now is made again.
  log().warn("a template can't be restored: {}", failure->message);
  const auto again =
      Message<msg::GetSnapshot>::build([&](auto root) { root.setUnusable(first->getSnapshot()); });
  const auto second = co_await ask<records::Template>(source, again);
  const auto regrowing = add_to_tree(batch, TreeId::generate(), SnapshotId(second->getSnapshot()));
  co_return co_await regrowing;
}

Task<records::IdempotentResult> VmFactory::from_pool(NewVms batch, VmPool::Template source,
                                                     std::optional<VmPool::Ready>& ready) {
  const VmPool::Ready taken = std::exchange(ready, std::nullopt).value();
  const Message<api::Egress> egress(batch.traits->getPolicy().getEgress());
  const auto assigning =
      effect([vm = batch.vms.front(), egress](Host& host) { return host.starter.assign(vm, *egress); });
  std::optional<Message<msg::Launched>> running = taken.vmm;
  // Its VMM may have died, or its template have been made again. Then it is started like any other.
  if (const auto failure = co_await assigning.failure();
      failure || taken.source->getSnapshot() != source->getSnapshot()) {
    abandon(*taken.vmm);
    running.reset();
  } else {
    log().info("{} is taken from the pool", batch.vms.front().str());
  }
  const auto growing = add_to_tree(batch, TreeId::generate(), SnapshotId(source->getSnapshot()), running);
  co_return co_await growing;
}

Task<records::IdempotentResult> VmFactory::from_published(NewVms batch, std::string snapshot) {
  const SnapshotId id(pin_published(batch.traits->getTenant(), snapshot)->getId());
  KJ_DEFER(release_pin(id.str()));
  const auto growing = add_to_tree(batch, TreeId::generate(), id);
  co_return co_await growing;
}

Task<records::IdempotentResult> VmFactory::from_parent(NewVms batch, VmId parent, TreeId tree) {
  const auto cutting = ask<msg::Taken>(vm_actor(context(), parent), Message<msg::Cut>());
  const auto taken = co_await cutting;
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(release_pin(snapshot.str()));
  batch.result = batch.result.with([&](auto root) { root.setPauseNanos(taken->getPauseNanos()); });
  const auto growing = add_to_tree(batch, tree, snapshot);
  co_return co_await growing;
}

Task<records::IdempotentResult> VmFactory::add_to_tree(NewVms batch, TreeId tree, SnapshotId snapshot,
                                                       std::optional<Message<msg::Launched>> running) {
  const auto request = Message<msg::AddMembers>::build([&](auto root) {
    root.setSnapshot(snapshot.str());
    fill_texts(root.initVms(batch.vms.size()), batch.vms);
    fill_texts(root.initNames(batch.names.size()), batch.names);
    root.setTraits(*batch.traits);
    if (running) {
      root.setReady(**running);
    }
    root.setResult(*batch.result);
  });
  const auto adding = ask<records::IdempotentResult>(tree_actor(context(), tree), request);
  const auto added = co_await adding;
  if (batch.traits->hasParent()) {
    count_until_settled(tree);
  }
  co_return added;
}

Task<Done> VmFactory::count_until_settled(TreeId tree) {
  ++unsettled_forks_;
  KJ_DEFER(--unsettled_forks_);
  const auto settling = ask(tree_actor(context(), tree), Message<msg::Settle>());
  co_return co_await settling;
}

}  // namespace ramet
