#include "ramet/api/rpc/usage.h"

#include "ramet/actors/rules/paging.h"
#include "ramet/actors/rules/queries.h"

namespace ramet {
namespace {

void add_compute(api::Usage::Builder usage, const Message<records::Meter>& meter, double sign = 1) {
  usage.setCpuSeconds(usage.getCpuSeconds() + sign * meter->getCpuSeconds());
  usage.setMemoryByteSeconds(usage.getMemoryByteSeconds() + sign * meter->getMemoryByteSeconds());
}

void fill_usage(api::Usage::Builder usage, const Services& services, const storage::CatalogReader& catalog,
                records::Vm::Reader vm, int64_t now) {
  add_compute(usage, catalog.meter(vm, now));
  usage.setStoredBytes(catalog.stored_bytes(VmId(vm.getId())) + services.top_layer_bytes(vm));
}

}  // namespace

void report_usage(Services& services, const VmId& vm, api::Usage::Builder usage) {
  const storage::Catalog::View catalog(services.catalog);
  fill_usage(usage, services, catalog, *catalog.vm(vm), unix_nanos_now());
}

Async<Message<api::VmStats>> measure_stats(Runtime& runtime, VmId vm) {
  Services& services = runtime.services();
  const storage::VmRecord before = services.catalog.vm(vm);
  const uint32_t pid = before->getVmmPid();
  Message<api::Work> latest;
  ProcessMemory memory;
  std::optional<Failure> failure;
  if (pid != 0) {
    try {
      // The kernel walks the VMM's page tables for this.
      auto walking = runtime.executor().run(Queue::kMetrics, [pid] { return measure_sharing(pid); });
      memory = co_await kj::mv(walking);
      auto asking = runtime.host().vmms.link(vm).measure();
      latest = co_await kj::mv(asking);
    } catch (...) {
      failure = current_failure();
    }
  }
  // If that VMM has ended meanwhile, the record has all its work.
  const storage::VmRecord record = services.catalog.vm(vm);
  if (record->getVmmPid() != pid) {
    latest = {};
    memory = {};
  } else if (failure) {
    fail(ErrorCode::UNAVAILABLE, "VM ", vm, " can't be measured just now: ", failure->message);
  }
  co_return Message<api::VmStats>::build([&](auto stats) {
    stats.setId(vm.str());
    stats.setState(storage::shown_state(*record));
    stats.setUnixNanos(unix_nanos_now());
    stats.setPrivateMemoryBytes(memory.private_bytes);
    stats.setSharedMemoryBytes(memory.shared_bytes);
    stats.setStoredBytes(services.catalog.stored_bytes(vm) + services.top_layer_bytes(*record));
    stats.setWork(*add_work(record->getWork(), *latest));
  });
}

void report_usage(Services& services, const std::string& tenant, api::Tenant::UsageParams::Reader params,
                  api::Tenant::UsageResults::Builder results) {
  const storage::Catalog::View catalog(services.catalog);
  const int64_t now = unix_nanos_now();
  const auto page = fetch_page<VmKind>(
      params, [&](std::string_view after, size_t limit) { return catalog.vms(tenant, after, limit); });
  results.setNextCursor(page.next_cursor);
  auto vms = results.initVms(page.records.size());
  for (unsigned index = 0; index < vms.size(); ++index) {
    const auto vm = *page.records[index];
    vms[index].setId(vm.getId());
    fill_usage(vms[index].getUsage(), services, catalog, vm, now);
  }

  auto total = results.initTotal();
  const Share held = services.admission.held_by(tenant);
  total.setVms(catalog.count_owned(tenant, VmKind::kPrefix));
  total.setCpus(held.cpus);
  total.setMemoryBytes(held.memory_bytes);
  total.getUsage().setStoredBytes(services.stored_bytes(tenant));
  add_compute(total.getUsage(), catalog.meter(tenant));
  for (const VmId& id : services.admission.vms(tenant)) {
    if (const auto vm = catalog.find_vm(id)) {
      add_compute(total.getUsage(), catalog.meter(**vm, now));
      add_compute(total.getUsage(), catalog.settled_meter(id), -1);
    }
  }
}

}  // namespace ramet
