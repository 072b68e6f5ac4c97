// The steps that concern a VM's size and its lifetime.

#include "ramet/actors/host/system/memory.h"
#include "ramet/actors/vm/vm_records.h"
#include "ramet/actors/vm/vm_steps.h"
#include "ramet/storage/catalog/changes/vms.h"

namespace ramet {
namespace {

using storage::VmRecord;

// A change that is still to come stays, unless the request has another.
Message<api::VmSize> wanted_size(records::Vm::Reader vm, api::Vm::ResizeParams::Reader request) {
  return Message<api::VmSize>(vm.hasNextSize() ? vm.getNextSize() : vm.getSize()).with([&](auto root) {
    root.setCpus(request.getCpus() != 0 ? request.getCpus() : root.getCpus());
    root.setMemoryBytes(request.getMemoryBytes() != 0 ? request.getMemoryBytes() : root.getMemoryBytes());
    root.setDiskBytes(request.getDiskBytes() != 0 ? request.getDiskBytes() : root.getDiskBytes());
  });
}

}  // namespace

Task<api::VmInfo> VmSteps::resize(Message<api::Vm::ResizeParams> request) {
  const auto size = wanted_size(*record(), *request);
  require_valid_size(*size);
  if (const uint64_t present = record()->getSize().getDiskBytes(); size->getDiskBytes() < present) {
    fail(ErrorCode::INVALID_ARGUMENT, "a disk can't shrink, and that of ", id_, " has ",
         format_bytes(present));
  }
  services().disk.require_room_for_record();
  co_await require_quota_for(size);

  const bool grows_live = request->getDiskBytes() != 0 && has_memory(*record());
  const auto grow = [this] {
    return effect([id = id_, bytes = record()->getSize().getDiskBytes()](Host& host) {
      return host.vmms.link(id).grow_disk(bytes);
    });
  };
  if (grows_live) {
    co_await resume();
    // This changes nothing, and shows whether the VMM can do it.
    const auto trying = grow();
    co_await trying;
  }
  // The record comes first, or a crash could leave a filesystem that is larger than its disk.
  commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
    storage::replace_vm(transaction, resized(transaction.vm(id_), *size), api::Event::Kind::VM_UPDATED);
  });
  if (grows_live) {
    const auto growing = grow();
    co_await growing;
  }
  co_return info();
}

// The boot is admitted like any other. This refuses now what would be refused then.
Task<Done> VmSteps::require_quota_for(Message<api::VmSize> size) {
  const VmRecord now = record();
  const std::string tenant = now->getTenant();
  const auto info = catalog().tenant(tenant);
  const bool grows =
      size->getCpus() > now->getSize().getCpus() || size->getMemoryBytes() > now->getSize().getMemoryBytes();
  const Admission& admission = services().admission;
  const uint64_t others_bytes = admission.committed_bytes() - admission.share_of(id_).memory_bytes;
  if (const uint64_t limit = admission.limit_bytes(read_host_memory());
      grows && others_bytes + size->getMemoryBytes() > limit) {
    fail(ErrorCode::NO_CAPACITY, "no room for ", id_, " with ", format_bytes(size->getMemoryBytes()),
         ": the node's other VMs have ", format_bytes(others_bytes), " of the ", format_bytes(limit),
         " that admission.overcommit allows");
  }
  if (grows && limits_vms(info->getQuota())) {
    const Holdings elsewhere = co_await holdings_elsewhere(tenant);
    const Share own = services().admission.share_of(id_);
    const Holdings here = services().holdings(tenant).with([&](auto root) {
      root.setCpus(root.getCpus() - own.cpus + size->getCpus());
      root.setMemoryBytes(root.getMemoryBytes() - own.memory_bytes + size->getMemoryBytes());
    });
    require_within_quota(*info, here + elsewhere, Growth::kCompute);
  }
  co_return {};
}

Task<Done> VmSteps::halt_if_expired() {
  const api::LifetimeEnd end = record()->getPolicy().getAfterLifetime();
  if (!has_expired(*record()) || end == api::LifetimeEnd::DELETE) {
    co_return {};
  }
  if (record()->getMove().getWakes()) {
    fail(ErrorCode::UNAVAILABLE, "VM ", id_, " is about to wake from its move");
  }
  if (end == api::LifetimeEnd::STOP) {
    co_await stop(services().settings.deadlines.stop);
  } else if (storage::has_vmm(*record())) {
    co_await suspend(api::Cause::LIFETIME);
  }
  // An ephemeral VM is deleted when it stops.
  if (!catalog().find_vm(id_)) {
    co_return {};
  }
  change([end](const VmRecord& before) {
    return before.with([&](auto root) {
      root.setExpiresUnixNanos(0);
      // The node wakes by itself what it has suspended for its own reasons.
      root.setCause(was_displaced(*before) || end == api::LifetimeEnd::STOP ? api::Cause::LIFETIME
                                                                            : before->getCause());
    });
  });
  co_return {};
}

}  // namespace ramet
