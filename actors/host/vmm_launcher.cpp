#include "ramet/actors/host/vmm_launcher.h"

#include "ramet/actors/host/program.h"
#include "ramet/schema/connection.h"
#include "ramet/schema/error.h"
#include "ramet/storage/chain.h"

namespace ramet {

LaunchPlan LaunchPlan::of_snapshot(const storage::CatalogReader& catalog,
                                   records::Snapshot::Reader manifest) {
  LaunchPlan plan{Message<api::VmSize>(manifest.getSize()), Message<records::Guest>(manifest.getGuest()),
                  manifest.getDisk(), manifest.getMemory()};
  if (!plan.memory.empty()) {
    plan.machine = catalog.machine(SnapshotId(manifest.getId()));
  }
  return plan;
}

LaunchPlan LaunchPlan::of_stopped_vm(const storage::CatalogReader& catalog, const VmId& vm) {
  const storage::VmRecord record = catalog.vm(vm);
  return {Message<api::VmSize>(record->getSize()), Message<records::Guest>(record->getGuest()),
          record->getDisk()};
}

kj::Promise<void> launch_vmm(kj::AsyncIoContext& io, Services& services, const LaunchPlan& plan,
                             const RunDirectory::Endpoints& endpoints, const FileId& top_layer) {
  const storage::Catalog::View now(services.catalog);
  const storage::FileStore& store = now.files();
  auto disk = storage::open_chain(now, plan.disk);
  auto memory = storage::open_chain(now, plan.memory);
  Program program{{services.settings.vmm_program}};
  program.errors = endpoints.last_words.get();
  program.inherited = {endpoints.listener.get(), endpoints.console.get()};

  std::vector<File> opened;
  const auto hand_over = [&](File file) {
    program.inherited.push_back(file.get());
    return opened.emplace_back(std::move(file)).get();
  };
  const auto hand_over_layers = [&](auto list, std::vector<storage::OpenFile>& layers) {
    for (unsigned index = 0; index < list.size(); ++index) {
      list[index].setId(layers[index].id.str());
      list[index].setDescriptor(hand_over(std::move(layers[index].file)));
    }
  };

  const auto launch = Message<control::Launch>::build([&](control::Launch::Builder root) {
    root.setVersion(control::PROTOCOL_VERSION);
    root.setSize(*plan.size);
    root.setKvm(hand_over(File::open(services.settings.kvm_device, O_RDWR)));
    root.setListener(endpoints.listener.get());
    root.setConsole(endpoints.console.get());
    root.setKernel(hand_over(store.open(FileId(plan.guest->getKernel()))));
    if (plan.guest->hasInitramfs()) {
      root.setInitramfs(hand_over(store.open(FileId(plan.guest->getInitramfs()))));
    }
    root.setCommandLine(plan.guest->getCommandLine());
    hand_over_layers(root.initDiskLayers(disk.size()), disk);
    hand_over_layers(root.initMemoryLayers(memory.size()), memory);
    root.getTopLayer().setId(top_layer.str());
    root.getTopLayer().setDescriptor(hand_over(store.create(top_layer)));
    root.getTopLayer().setReader(hand_over(store.open(top_layer)));
    root.setNetwork(*plan.network);
    services.confinement.write_jail(root);
    if (plan.machine) {
      root.setMachine(data_of(plan.machine->bytes()));
    }
  });

  const File input = make_memory_file("launch");
  input.write_at(0, launch.bytes());
  program.input = input.get();
  return done(reap(io, program.start()));
}

}  // namespace ramet
