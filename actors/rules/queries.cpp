#include "ramet/actors/rules/queries.h"

#include <set>

#include "ramet/actors/rules/grants.h"
#include "ramet/actors/rules/traits.h"
#include "ramet/schema/error.h"
#include "ramet/schema/network/egress.h"

namespace ramet {
namespace {

Message<api::VmSize> fill_size(api::VmSpec::Reader spec, uint32_t cpus, uint64_t memory_bytes,
                               uint64_t disk_bytes) {
  return Message<api::VmSize>::build([&](auto root) {
    root.setCpus(spec.getCpus().isCount() ? spec.getCpus().getCount() : cpus);
    root.setMemoryBytes(spec.getMemory().isBytes() ? spec.getMemory().getBytes() : memory_bytes);
    root.setDiskBytes(spec.getDisk().isBytes() ? spec.getDisk().getBytes() : disk_bytes);
  });
}

Message<api::VmSize> resolve_size(const Services& services, std::string_view tenant,
                                  api::VmSpec::Reader spec) {
  if (spec.getSnapshot().size() > 0) {
    if (spec.getImage().size() > 0) {
      fail(ErrorCode::INVALID_ARGUMENT, "a VM comes from a snapshot or from an image, and not from both");
    }
    const storage::SnapshotInfo snapshot = services.catalog.published(tenant, view(spec.getSnapshot()));
    const auto stored = snapshot->getSize();
    auto size = fill_size(spec, stored.getCpus(), stored.getMemoryBytes(), stored.getDiskBytes());
    require_valid_size(*size);
    if (size->getDiskBytes() < stored.getDiskBytes()) {
      fail(ErrorCode::INVALID_ARGUMENT, "a disk can't shrink, and the snapshot's has ",
           format_bytes(stored.getDiskBytes()));
    }
    return size;
  }
  const NodeSettings& settings = services.settings;
  const StoredGuest guest = services.guest(tenant, view(spec.getImage()));
  // However large a tenant's image is, its VM has the default as room.
  const uint64_t disk_bytes =
      std::min(settings.default_disk_bytes + (guest.snapshot ? guest.root_bytes : 0), api::MAX_DISK_BYTES);
  auto size = fill_size(spec, settings.default_cpus, settings.default_memory_bytes, disk_bytes);
  require_valid_size(*size);
  if (const uint64_t needed = guest.root_bytes; size->getDiskBytes() < needed) {
    fail(ErrorCode::INVALID_ARGUMENT, "the guest image needs a disk of at least ", format_bytes(needed),
         ", not ", format_bytes(size->getDiskBytes()));
  }
  return size;
}

}  // namespace

Message<api::VmInfo> describe_vm(records::Vm::Reader record, const std::string& node_id) {
  return Message<api::VmInfo>::build([&](auto info) {
    info.setId(record.getId());
    info.setState(storage::shown_state(record));
    info.setCause(record.getCause());
    info.setReason(record.getReason());
    info.setNode(node_id);
    info.setParent(record.getParent());
    info.setTree(record.getTree());
    info.setSize(record.getSize());
    info.setCreatedUnixNanos(record.getCreatedUnixNanos());
    info.setVmmPid(record.getVmmPid());
    info.setPolicy(record.getPolicy());
    info.setLabels(record.getLabels());
    info.setTenant(record.getTenant());
    info.setDevPort(record.getGuest().getDevPort());
    info.setPreviewEpoch(record.getPreviewEpoch());
    info.setName(record.getName());
    info.setExpiresUnixNanos(record.getExpiresUnixNanos());
    if (record.hasNextSize()) {
      info.setNextSize(record.getNextSize());
    }
    auto grants = info.initGrants(record.getGrants().size());
    for (unsigned index = 0; index < grants.size(); ++index) {
      grants.setWithCaveats(index, record.getGrants()[index].getInfo());
    }
  });
}

Message<api::VmInfo> describe_new_vm(records::Vm::Reader record, const std::string& node_id, size_t count) {
  const auto whole = describe_vm(record, node_id);
  return count * whole.bytes().size() <= api::MAX_PAGE_BYTES ? whole : whole.with([](auto root) {
    root.setAbridged(true);
    root.initLabels(0);
    root.initGrants(0);
    root.getPolicy().initEgress();
    root.getPolicy().initPublicPorts(0);
    root.getPolicy().disownNotes();
  });
}

void list_vms(const storage::Catalog& catalog, std::string_view tenant,
              api::Tenant::ListVmsParams::Reader request, api::Tenant::ListVmsResults::Builder results) {
  const Labels labels(request.getLabels());
  const auto asked = items_of(request.getStates());
  const std::set<api::VmState> states(asked.begin(), asked.end());
  const auto page = fetch_page<VmKind>(
      request, [&](std::string_view after, size_t limit) { return catalog.vms(tenant, after, limit); },
      [&](records::Vm::Reader vm) {
        return (states.empty() || states.contains(storage::shown_state(vm))) &&
               labels.are_among(vm.getLabels());
      });
  auto list = results.initVms(page.records.size());
  for (unsigned index = 0; index < list.size(); ++index) {
    list.setWithCaveats(index, *describe_vm(*page.records[index], catalog.node_id()));
  }
  results.setNextCursor(page.next_cursor);
}

void list_snapshots(const storage::Catalog& catalog, std::string_view tenant,
                    api::Tenant::ListSnapshotsParams::Reader request,
                    api::Tenant::ListSnapshotsResults::Builder results) {
  const Labels labels(request.getLabels());
  const auto page = fetch_page<SnapshotKind>(
      request, [&](std::string_view after, size_t limit) { return catalog.published(tenant, after, limit); },
      [&](api::SnapshotInfo::Reader snapshot) {
        return !snapshot.hasImage() && labels.are_among(snapshot.getLabels());
      });
  fill_structs(results.initSnapshots(page.records.size()), page.records);
  results.setNextCursor(page.next_cursor);
}

Message<api::ImageInfo> describe_image(api::SnapshotInfo::Reader stored) {
  return Message<api::ImageInfo>(stored.getImage()).with([&](auto root) {
    root.setId(stored.getId());
    root.setTenant(stored.getTenant());
    root.setCreatedUnixNanos(stored.getCreatedUnixNanos());
  });
}

void list_images(const storage::Catalog& catalog, std::string_view tenant,
                 api::Tenant::ListImagesParams::Reader request,
                 api::Tenant::ListImagesResults::Builder results) {
  const auto page = fetch_page<SnapshotKind>(
      request, [&](std::string_view after, size_t limit) { return catalog.published(tenant, after, limit); },
      [](api::SnapshotInfo::Reader snapshot) { return snapshot.hasImage(); });
  auto list = results.initImages(page.records.size());
  for (unsigned index = 0; index < list.size(); ++index) {
    list.setWithCaveats(index, *describe_image(*page.records[index]));
  }
  results.setNextCursor(page.next_cursor);
}

Message<api::Work> add_work(api::Work::Reader left, api::Work::Reader right) {
  return Message<api::Work>::build([&](auto sum) {
    sum.setCpuNanos(left.getCpuNanos() + right.getCpuNanos());
    sum.setDiskReadBytes(left.getDiskReadBytes() + right.getDiskReadBytes());
    sum.setDiskWrittenBytes(left.getDiskWrittenBytes() + right.getDiskWrittenBytes());
    sum.setReceivedBytes(left.getReceivedBytes() + right.getReceivedBytes());
    sum.setSentBytes(left.getSentBytes() + right.getSentBytes());
  });
}

storage::VmRecord inherit_traits(records::Vm::Reader parent, msg::Fork::Reader request) {
  Labels labels(parent.getLabels());
  labels.set(request.getLabels());
  return storage::VmRecord::build([&](auto root) {
    root.setParent(parent.getId());
    root.setPolicy(parent.getPolicy());
    labels.write_to(root);
    root.setTenant(parent.getTenant());
    root.setSize(parent.getSize());
    root.setGrants(parent.getGrants());
  });
}

Message<msg::TreePage> list_tree(const storage::Catalog& catalog, msg::ListTree::Reader request) {
  const TreeId tree(request.getTree());
  const auto page = fetch_page<VmKind>(
      request, [&](std::string_view after, size_t limit) { return catalog.members(tree, after, limit); },
      [](auto /*member*/) { return true; });
  return Message<msg::TreePage>::build([&](auto root) {
    auto list = root.initMembers(page.records.size());
    for (unsigned index = 0; index < list.size(); ++index) {
      const auto& member = page.records[index];
      list[index].setId(member->getId());
      list[index].setParent(member->getParent());
      list[index].setPauseNanos(member->getPauseNanos());
      if (const auto vm = catalog.find_vm(VmId(member->getId()))) {
        list[index].setState(storage::shown_state(**vm));
        list[index].setName((*vm)->getName());
      }
    }
    root.setNextCursor(page.next_cursor);
  });
}

storage::VmRecord resolve_traits(const Services& services, const std::string& tenant,
                                 api::VmSpec::Reader spec) {
  return storage::VmRecord::build([&](auto root) {
    root.setTenant(tenant);
    root.setSize(*resolve_size(services, tenant, spec));
    root.getPolicy().setIdleTimeoutMillis(services.settings.default_idle_timeout.count());
    root.getPolicy().setEgress(*parse_egress(services.settings.default_egress));
    if (spec.getSnapshot().size() > 0) {
      const auto snapshot = services.catalog.published(tenant, view(spec.getSnapshot()));
      if (snapshot->hasEgress()) {
        root.getPolicy().setEgress(snapshot->getEgress());
      } else if (services.catalog.tenant_of(view(snapshot->getVm())) == tenant) {
        // The first release's snapshots recorded none.
        root.getPolicy().setEgress(services.catalog.vm(VmId(snapshot->getVm()))->getPolicy().getEgress());
      }
    }
    apply_policy_change(root.getPolicy(), spec.getPolicy());
    Labels(spec.getLabels()).write_to(root);
    if (spec.getName().size() > 0) {
      require_valid_vm_name(spec.getName());
    }
    if (spec.getRecipe().hasDevServer()) {
      root.getGuest().setDevPort(spec.getRecipe().getDevServer().getPort());
    }
    if (spec.getSecrets().size() > 0) {
      root.getGuest().setSecrets(records::Secrets::SOME);
    }
    Grants grants(services.catalog, root);
    for (const auto checkout : spec.getRecipe().getRepositories()) {
      grants.widen(checkout.getGrant());
    }
    for (const auto grant : spec.getGrants()) {
      grants.widen(grant);
    }
    for (const auto grant : spec.getServiceGrants()) {
      grants.give(grant);
    }
    grants.write_to(root);
  });
}

}  // namespace ramet
