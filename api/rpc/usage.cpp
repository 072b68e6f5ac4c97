#include "ramet/api/rpc/usage.h"

#include "ramet/actors/rules/paging.h"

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
