#include "ramet/actors/nursery.h"

#include "ramet/actors/queries.h"
#include "ramet/actors/traits.h"

namespace ramet {
namespace {

using storage::Durability;
using storage::Transaction;

std::string describe(api::VmSize::Reader size) {
  return concat(size.getCpus(), "/", size.getMemoryBytes(), "/", size.getDiskBytes());
}

template <typename Struct>
std::string fingerprint(const Message<Struct>& message) {
  const kj::Array<capnp::word> canonical = capnp::canonicalize(*message);
  return concat(std::hex, storage::checksum(bytes_of(canonical.asBytes())));
}

// The beginning of a request's receipt.
Message<records::Receipt> ticket(capnp::Text::Reader key, const std::string& request) {
  require_valid_key(key);
  return Message<records::Receipt>::build([&](auto receipt) {
    receipt.setKey(key);
    receipt.setRequest(request);
  });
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
      ticket(request->getIdempotencyKey(), "create " + fingerprint(Message<api::VmSpec>(request->getSpec())));
  const auto creating = once(receipt, Space::kMake, [=, this] {
    const auto spec = request->getSpec();
    const auto size = resolve_size(services(), spec);
    return raise({new_ids(1), size->getMemoryBytes(), resolve_traits(services().settings, spec), receipt},
                 [this, size, snapshot = std::string(spec.getSnapshot())](Brood brood) {
                   return snapshot.empty() ? from_template(std::move(brood), size)
                                           : from_published(std::move(brood), snapshot);
                 });
  });
  co_return co_await creating;
}

Task<records::Receipt> Nursery::fork(Message<msg::Fork> request) {
  const VmId parent(request->getVm());
  const uint32_t count = request->getCount();
  if (count < 1 || count > api::MAX_FORK_COUNT) {
    fail(ErrorCode::INVALID_ARGUMENT, "a fork makes from 1 to ", api::MAX_FORK_COUNT, " VMs, not ", count);
  }
  const Receipt receipt = ticket(request->getIdempotencyKey(), concat("fork ", parent, " ", count));
  const auto forking = once(receipt, Space::kMake, [=, this] {
    const storage::VmRecord record = catalog().vm(parent);
    const auto traits = storage::VmRecord::build([&](auto root) {
      root.setParent(parent.str());
      root.setPolicy(record->getPolicy());
      root.setLabels(record->getLabels());
    });
    return raise({new_ids(count), record->getSize().getMemoryBytes(), traits, receipt},
                 [this, parent, tree = TreeId(record->getTree())](Brood brood) {
                   return from_parent(std::move(brood), parent, tree);
                 });
  });
  co_return co_await forking;
}

Task<records::Receipt> Nursery::take_snapshot(Message<msg::TakeSnapshot> request) {
  const Receipt receipt = ticket(request->getIdempotencyKey(), "snapshot " + fingerprint(request));
  const auto taking = once(receipt, Space::kMake, [=, this] { return capture(request, receipt); });
  co_return co_await taking;
}

Task<records::Receipt> Nursery::import_archive(Message<msg::Import> request) {
  const Receipt receipt =
      ticket(request->getIdempotencyKey(),
             "import " + fingerprint(Message<records::ArchiveHeader>(request->getHeader())));
  const auto importing = once(receipt, Space::kMadeAlready, [=, this] {
    const auto header = request->getHeader();
    const SnapshotId snapshot(request->getSnapshot());
    if (header.isSnapshot()) {
      return publish(snapshot, name_and_labels(header.getSnapshot().getName(), header.getLabels()), receipt);
    }
    const auto traits = storage::VmRecord::build([&](auto root) {
      root.setPolicy(header.getVm());
      Labels(header.getLabels()).write_to(root);
    });
    return raise(
        {new_ids(1), header.getSize().getMemoryBytes(), traits, receipt},
        [this, snapshot](Brood brood) { return grow(std::move(brood), TreeId::generate(), snapshot); });
  });
  co_return co_await importing;
}

Task<records::Receipt> Nursery::once(Receipt wanted, Space check,
                                     std::function<Task<records::Receipt>()> work) {
  const std::string key(view(wanted->getKey()));
  std::optional<Task<records::Receipt>> task;
  std::optional<Receipt> receipt;
  if (const auto found = unfinished_.find(key); found != unfinished_.end()) {
    task = found->second;
  } else if (receipt = catalog().find_receipt(key); !receipt) {
    task = with_space(check, std::move(work));
    if (!key.empty()) {
      unfinished_.emplace(key, *task);
      task->on_outcome([this, key](const auto& /*outcome*/) { unfinished_.erase(key); });
    }
  }
  if (task) {
    receipt = co_await *task;
  }
  if ((*receipt)->getRequest() != wanted->getRequest()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the idempotency key '", printable(key),
         "' was used for another request");
  }
  co_return *receipt;
}

Task<records::Receipt> Nursery::with_space(Space check, std::function<Task<records::Receipt>()> work) {
  if (check == Space::kMake) {
    co_await steward_.make_space();
  }
  KJ_DEFER(steward_.patrol());
  co_return co_await work();
}

Task<records::Receipt> Nursery::raise(Brood brood, std::function<Task<records::Receipt>(Brood)> start) {
  Admission& admission = services().admission;
  admission.admit(brood.vms, brood.memory_bytes, read_host_memory());
  const auto starting = start(brood);
  const auto failure = co_await starting.failure();
  const std::string_view parent = view(brood.traits->getParent());
  for (const VmId& vm : brood.vms) {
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

Task<records::Receipt> Nursery::from_template(Brood brood, Message<api::VmSize> size) {
  const auto source =
      templates_.lease(describe(*size), [&] { return spawn_template(self()->system(), context(), size); });
  const auto first = co_await ask<records::Template>(*source, Message<msg::GetSnapshot>());
  const auto growing = grow(brood, TreeId::generate(), SnapshotId(first->getSnapshot()));
  const auto failure = co_await growing.failure();
  if (!failure || (failure->code != ErrorCode::CORRUPT && failure->code != ErrorCode::INCOMPATIBLE)) {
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
  const SnapshotId id(pin_published(snapshot)->getId());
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
  const auto wishes = name_and_labels(request->getName(), request->getLabels());
  catalog().require_free_name(view(wishes->getName()));
  const auto taken = co_await vms_.tell<msg::Taken>(naming<msg::Capture>(VmId(request->getVm())));
  const SnapshotId snapshot(taken->getSnapshot().getId());
  KJ_DEFER(release_pin(snapshot.str()));
  const auto publishing =
      publish(snapshot, wishes, receipt.with([&](auto root) { root.setPauseNanos(taken->getPauseNanos()); }));
  co_return co_await publishing;
}

Task<records::Receipt> Nursery::publish(SnapshotId snapshot, storage::SnapshotInfo wishes, Receipt receipt) {
  const storage::Manifest manifest = catalog().snapshot(snapshot);
  const auto info = wishes.with([&](auto root) {
    root.setId(snapshot.str());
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
