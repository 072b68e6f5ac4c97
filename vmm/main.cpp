// ramet-vmm: runs one VM. A node starts it, with a control::Preparation on its standard input.

#include <sys/prctl.h>
#include <unistd.h>

#include <iostream>

#include "ramet/storage/layers/launch.h"
#include "ramet/vmm/cpu/model.h"
#include "ramet/vmm/kvm/host_cpu.h"
#include "ramet/vmm/process.h"
#include "ramet/vmm/running_vm.h"

namespace ramet::vmm {
namespace {

storage::LayerStack open_layers(IncomingLaunch& launch, capnp::List<control::Launch::Layer>::Reader layers) {
  storage::LayerStack stack;
  for (const auto layer : layers) {
    stack.push(storage::Layer::open(layer.getId(), launch.take(layer.getDescriptor())));
  }
  return stack;
}

MachineState parse_state(capnp::Data::Reader data, const CpuDescription& offer) {
  auto state = MachineState::parse(bytes_of(data));
  if (state->getVersion() != saved::FORMAT_VERSION) {
    fail(ErrorCode::INCOMPATIBLE, "the saved machine has format version ", state->getVersion(),
         ", and this release reads version ", saved::FORMAT_VERSION);
  }
  require_cpu(cpu_of(*state), offer);
  return state;
}

Message<control::Preparation> read_preparation() {
  const std::string input = File::duplicate(STDIN_FILENO).read_all();
  auto preparation = Message<control::Preparation>::parse(bytes_of(std::string_view(input)));
  if (preparation->getVersion() != control::PROTOCOL_VERSION) {
    fail(ErrorCode::INCOMPATIBLE, "the node speaks version ", preparation->getVersion(),
         " of the control protocol, and ramet-vmm version ", control::PROTOCOL_VERSION, "; restart the node");
  }
  // All forks would share it.
  check(::dup2(File::open("/dev/null").get(), STDIN_FILENO), "close the standard input");
  return preparation;
}

[[noreturn]] void check_cpu(const File& kvm, control::Preparation::Reader task, const CpuDescription& offer) {
  if (task.isTryRestore()) {
    try_to_restore(kvm, *parse_state(task.getTryRestore(), offer));
  } else {
    try_to_boot(kvm, task.getTryBoot());
  }
  end_process(view(control::CAN_RUN.get()));
}

IncomingLaunch wait_as_spare(File launcher) {
  ::prctl(PR_SET_NAME, "ramet-spare");
  auto launch = IncomingLaunch::await(std::move(launcher));
  if (!launch) {
    end_process("");
  }
  ::prctl(PR_SET_NAME, "ramet-vmm");
  check(::dup2(launch->take((**launch).getLastWords()).get(), STDERR_FILENO), "redirect the standard error");
  return std::move(*launch);
}

std::unique_ptr<Role> first_role(const Message<control::Preparation>& preparation) {
  File kvm(preparation->getKvm());
  File userfaultfd(preparation->getUserfaultfd());
  close_all_except(
      {kvm.get(), userfaultfd.get(), preparation->isLauncher() ? preparation->getLauncher() : -1});
  continue_under_tree_init(*preparation);
  const CpuDescription offer = ask_for_offer(kvm);
  if (!preparation->isLauncher()) {
    check_cpu(kvm, *preparation, offer);
  }
  File blank_vm = make_blank_vm(kvm);

  IncomingLaunch incoming = wait_as_spare(File(preparation->getLauncher()));
  const control::Launch::Reader launch = *incoming;
  const auto size = launch.getSize();
  require_valid_size(size);
  Chassis chassis{
      std::move(kvm),
      std::move(userfaultfd),
      std::move(blank_vm),
      size.getCpus(),
      launch.getCpu(),
      GuestMemory(size.getMemoryBytes()),
      size.getDiskBytes(),
      {incoming.take(launch.getKernel()), incoming.take(launch.getInitramfs()), launch.getCommandLine()}};

  std::optional<MachineState> state;
  if (launch.hasMachine()) {
    state = parse_state(launch.getMachine(), offer);
    chassis.memory.allow_huge_pages(false);
    using Layers = MemoryLoader::Layers;
    using Chunks = MemoryLoader::Chunks;
    chassis.loader = MemoryLoader(chassis.memory, open_layers(incoming, launch.getMemoryLayers()),
                                  launch.getMemoryIsVerified() ? Layers::kVerified : Layers::kUnverified,
                                  chassis.userfaultfd ? Chunks::kMayWait : Chunks::kAllNow);
  }
  const auto top = launch.getTopLayer();
  storage::Disk disk(size.getDiskBytes(), open_layers(incoming, launch.getDiskLayers()),
                     storage::Layer::create(top.getId(), incoming.take(top.getDescriptor()),
                                            incoming.take(top.getReader())));
  return std::make_unique<RunningVm>(
      std::move(chassis), std::move(disk), std::move(state), net::Policy(launch.getNetwork()),
      RunningVm::Endpoints{incoming.take(launch.getListener()), incoming.take(launch.getConsole()), {}});
}

}  // namespace
}  // namespace ramet::vmm

int main(int argc, char** /*argv*/) {
  using namespace ramet::vmm;
  if (argc > 1 || ::isatty(STDIN_FILENO) == 1) {
    std::cerr << "ramet-vmm is started by a node. See `ramet --help`.\n";
    return 2;
  }
  catch_fatal_errors();
  for (Role* role = first_role(read_preparation()).release();;) {
    role = role->run().release();
  }
}
