#include "ramet/actors/host/vmm_launcher.h"

#include <kj/async-unix.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ramet/actors/host/program.h"
#include "ramet/schema/error.h"

namespace ramet {
namespace {

kj::Promise<void> reap(kj::AsyncIoContext& io, pid_t pid) {
  File pidfd(check(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)), "open a pidfd"));
  auto observer = kj::heap<kj::UnixEventPort::FdObserver>(io.unixEventPort, pidfd.get(),
                                                          kj::UnixEventPort::FdObserver::OBSERVE_READ);
  auto ended = observer->whenBecomesReadable();
  return ended.attach(kj::mv(observer)).attach(std::move(pidfd)).then([pid] { wait_for_process(pid); });
}

}  // namespace

LaunchPlan LaunchPlan::restoring(const storage::CatalogReader& catalog, const SnapshotId& snapshot) {
  const storage::Manifest manifest = catalog.snapshot(snapshot);
  return {Message<api::VmSize>(manifest->getSize()), Message<records::Guest>(manifest->getGuest()),
          catalog.disk_layers(snapshot), catalog.durable_memory_layers(snapshot), catalog.machine(snapshot)};
}

kj::Promise<void> launch_vmm(kj::AsyncIoContext& io, const Services& services, const LaunchPlan& plan,
                             const RunDirectory::Endpoints& endpoints, const FileId& top_layer) {
  const storage::FileStore& store = services.catalog.files();
  Program program{{services.settings.vmm_program}};
  program.errors = endpoints.last_words.get();
  program.inherited = {endpoints.listener.get(), endpoints.console.get()};

  std::vector<File> opened;
  const auto hand_over = [&](File file) {
    program.inherited.push_back(file.get());
    return opened.emplace_back(std::move(file)).get();
  };
  const auto hand_over_layers = [&](auto list, const std::vector<FileId>& layers) {
    for (unsigned index = 0; index < list.size(); ++index) {
      list[index].setId(layers[index].str());
      list[index].setDescriptor(hand_over(store.open(layers[index])));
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
    hand_over_layers(root.initDiskLayers(plan.disk_layers.size()), plan.disk_layers);
    hand_over_layers(root.initMemoryLayers(plan.memory_layers.size()), plan.memory_layers);
    root.getTopLayer().setId(top_layer.str());
    root.getTopLayer().setDescriptor(hand_over(store.create(top_layer)));
    if (plan.machine) {
      root.setMachine(data_of(plan.machine->bytes()));
    }
  });

  const File input(check(::memfd_create("launch", MFD_CLOEXEC), "make a file in memory"));
  input.write_at(0, launch.bytes());
  program.input = input.get();
  return reap(io, program.start());
}

}  // namespace ramet
