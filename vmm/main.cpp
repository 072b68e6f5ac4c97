// ramet-vmm: runs one VM. A node starts it, with a control::Launch on its standard input.

#include <unistd.h>

#include <iostream>

#include "ramet/schema/control.capnp.h"
#include "ramet/vmm/memory_layers.h"
#include "ramet/vmm/process.h"
#include "ramet/vmm/running_vm.h"

namespace ramet::vmm {
namespace {

storage::LayerStack open_layers(capnp::List<control::Launch::Layer>::Reader layers) {
  storage::LayerStack stack;
  for (const auto layer : layers) {
    stack.push(storage::Layer::open(layer.getId(), File(layer.getDescriptor())));
  }
  return stack;
}

MachineState parse_state(capnp::Data::Reader data, const File& kvm) {
  auto state = MachineState::parse(bytes_of(data));
  if (state->getVersion() != saved::FORMAT_VERSION) {
    fail(ErrorCode::INCOMPATIBLE, "the saved machine has format version ", state->getVersion(),
         ", and this release reads version ", saved::FORMAT_VERSION);
  }
  require_cpu_features(state->getCpuModel(), *host_cpu_features(kvm));
  return state;
}

Message<control::Launch> read_launch() {
  const std::string input = File::duplicate(STDIN_FILENO).read_all();
  auto launch = Message<control::Launch>::parse(bytes_of(std::string_view(input)));
  if (launch->getVersion() != control::PROTOCOL_VERSION) {
    fail(ErrorCode::INCOMPATIBLE, "the node speaks version ", launch->getVersion(),
         " of the control protocol, and ramet-vmm version ", control::PROTOCOL_VERSION, "; restart the node");
  }
  // All forks would share it.
  check(::dup2(File::open("/dev/null").get(), STDIN_FILENO), "close the standard input");
  return launch;
}

[[noreturn]] void check_cpu(control::Launch::Reader launch) {
  const File kvm(launch.getKvm());
  require_tsc_rate(kvm, parse_state(launch.getMachine(), kvm)->getCpuModel().getTscKhz(),
                   host_cpu_model(kvm)->getTscKhz());
  ::_exit(0);
}

std::unique_ptr<Role> first_role(const Message<control::Launch>& launch) {
  if (launch->getOnlyChecks()) {
    check_cpu(*launch);
  }
  continue_under_tree_init(*launch);
  const auto size = launch->getSize();
  require_valid_size(size);
  Chassis chassis{File(launch->getKvm()),
                  size.getCpus(),
                  GuestMemory(size.getMemoryBytes()),
                  size.getDiskBytes(),
                  {File(launch->getKernel()), File(launch->getInitramfs()), launch->getCommandLine()}};

  std::optional<MachineState> state;
  if (launch->hasMachine()) {
    state = parse_state(launch->getMachine(), chassis.kvm);
    chassis.memory.allow_huge_pages(false);
    chassis.mapped_layers = load_memory(chassis.memory, open_layers(launch->getMemoryLayers()));
  }
  const auto top = launch->getTopLayer();
  storage::Disk disk(size.getDiskBytes(), open_layers(launch->getDiskLayers()),
                     storage::Layer::create(top.getId(), File(top.getDescriptor()), File(top.getReader())));
  return std::make_unique<RunningVm>(
      std::move(chassis), std::move(disk), std::move(state), net::Policy(launch->getNetwork()),
      RunningVm::Endpoints{File(launch->getListener()), File(launch->getConsole()), {}});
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
  for (Role* role = first_role(read_launch()).release();;) {
    role = role->run().release();
  }
}
