#include "ramet/actors/host/vmm_launcher.h"

#include <kj/debug.h>

#include <csignal>

#include "ramet/actors/host/system/program.h"
#include "ramet/schema/error.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/storage/layers/launch.h"

namespace ramet {
namespace {

constexpr std::chrono::seconds kLongestRefillDelay{5};

// What it has started ends by itself, when it finds the socket closed.
void abandon(pid_t first_process) {
  ::kill(first_process, SIGKILL);
  wait_for_process(first_process);
}

}  // namespace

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

VmmLauncher::VmmLauncher(kj::AsyncIoContext& io, Services& services)
    : io_(io), services_(services), verifier_(services) {}

VmmLauncher::~VmmLauncher() noexcept(false) {
  dismiss_spare();
}

kj::Promise<void> VmmLauncher::launch(const LaunchPlan& plan, RunDirectory::Endpoints endpoints,
                                      const FileId& top_layer) {
  refill_ = kj::READY_NOW;
  launched_at_ = std::chrono::steady_clock::now();
  const storage::Catalog::View now(services_.catalog);
  const storage::FileStore& store = now.files();

  OutgoingLaunch outgoing;
  const auto add_layers = [&](auto list, std::vector<storage::OpenFile>& layers) {
    for (unsigned index = 0; index < list.size(); ++index) {
      list[index].setId(layers[index].id.str());
      list[index].setDescriptor(outgoing.add(std::move(layers[index].file)));
    }
  };
  auto disk = storage::open_chain(now, plan.disk);
  auto memory = storage::open_chain(now, plan.memory);
  const bool is_verified = storage::trust_in(memory) == storage::Trust::kVerified;
  if (!is_verified) {
    verifier_.add(plan.memory);
  }
  const auto launch = Message<control::Launch>::build([&](control::Launch::Builder root) {
    root.setSize(*plan.size);
    root.setListener(outgoing.add(std::move(endpoints.listener)));
    root.setConsole(outgoing.add(std::move(endpoints.console)));
    root.setLastWords(outgoing.add(File::duplicate(endpoints.last_words.get())));
    root.setKernel(outgoing.add(store.open(FileId(plan.guest->getKernel()))));
    if (plan.guest->hasInitramfs()) {
      root.setInitramfs(outgoing.add(store.open(FileId(plan.guest->getInitramfs()))));
    }
    root.setCommandLine(plan.guest->getCommandLine());
    add_layers(root.initDiskLayers(disk.size()), disk);
    add_layers(root.initMemoryLayers(memory.size()), memory);
    root.setMemoryIsVerified(is_verified);
    root.getTopLayer().setId(top_layer.str());
    root.getTopLayer().setDescriptor(outgoing.add(store.open(top_layer, O_RDWR)));
    root.getTopLayer().setReader(outgoing.add(store.open(top_layer)));
    root.setNetwork(*plan.network);
    root.setCpu(services_.settings.cpu_kind());
    if (plan.machine) {
      root.setMachine(data_of(plan.machine->bytes()));
    }
  });

  // A spare that is not ready may yet fail, and has nowhere to say why.
  const bool has_spare = spare_ && is_prepared(spare_->socket);
  Process vmm = has_spare ? *std::exchange(spare_, std::nullopt) : prepare(endpoints.last_words);
  KJ_ON_SCOPE_FAILURE(abandon(vmm.pid));
  std::move(outgoing).send(std::move(vmm.socket), launch);
  return done(reap(io_, vmm.pid));
}

void VmmLauncher::note_success() {
  if (!launched_at_) {
    return;
  }
  // The caller's answer and first command come before the spare, on a host of any speed.
  const auto took = std::chrono::steady_clock::now() - *std::exchange(launched_at_, std::nullopt);
  const auto delay = std::min<std::chrono::nanoseconds>(2 * took, kLongestRefillDelay);
  refill_ = io_.provider->getTimer()
                .afterDelay(delay.count() * kj::NANOSECONDS)
                .then([this] { prepare_spare(); })
                .eagerlyEvaluate(nullptr);
}

void VmmLauncher::prepare_spare() {
  if (!spare_ || !is_prepared(spare_->socket)) {
    std::ignore = kj::runCatchingExceptions([this] {
      dismiss_spare();
      spare_ = prepare(File());
    });
  }
}

kj::Promise<void> VmmLauncher::try_cpu(Bytes machine, const File& last_words) {
  const auto task = VmmTask::build([&](auto root) { root.setTryRestore(data_of(machine)); });
  return done(reap(io_, start(task, last_words)));
}

void VmmLauncher::dismiss_spare() {
  if (spare_) {
    end_launch(spare_->socket);
    abandon(std::exchange(spare_, std::nullopt)->pid);
  }
}

pid_t VmmLauncher::start(const VmmTask& task, const File& errors) const {
  return start_vmm(services_.settings, services_.confinement.user(), task, errors);
}

VmmLauncher::Process VmmLauncher::prepare(const File& errors) const {
  auto ends = make_socket_pair();
  const auto task = VmmTask::build([&](auto root) { root.setLauncher(ends.second.get()); });
  return {start(task, errors), std::move(ends.first)};
}

}  // namespace ramet
