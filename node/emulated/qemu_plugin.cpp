// A plugin for the emulated host's QEMU, which would else deliver some of a guest's interrupts twice.
//
// When VMRUN injects an interrupt, QEMU (7.2 to 10.2 at least) delivers it, but leaves its vector behind as
// the pending exception. If another thread then kicks the CPU at the wrong moment, the guest gets that vector
// again, even with its interrupts off, and Linux deadlocks or crashes. QEMU forgets the vector whenever it
// serves an interrupt request, which it does before it heeds a kick. So each VMRUN gets a request that does
// nothing.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

struct Block;
struct Instruction;
struct Cpu;

extern "C" {

// QEMU's interface for plugins, whose header Debian 12 doesn't ship.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, Block*));
void qemu_plugin_register_vcpu_insn_exec_cb(Instruction* instruction, void (*callback)(unsigned, void*),
                                            int flags, void* argument);
size_t qemu_plugin_tb_n_insns(const Block* block);
Instruction* qemu_plugin_tb_get_insn(const Block* block, size_t index);
size_t qemu_plugin_insn_size(const Instruction* instruction);
const uint8_t* qemu_plugin_insn_haddr(const Instruction* instruction);

// Its own symbols. QEMU 9 renamed the big lock, and ceased to take plugins of the first version.
extern __thread Cpu* current_cpu;
void cpu_interrupt(Cpu* cpu, int requests);
[[gnu::weak]] void qemu_mutex_lock_iothread_impl(const char* file, int line);
[[gnu::weak]] void qemu_mutex_unlock_iothread();
[[gnu::weak]] void bql_lock_impl(const char* file, int line);
[[gnu::weak]] void bql_unlock();

extern const int qemu_plugin_version;
int qemu_plugin_install(uint64_t plugin, const void* system, int argc, char** argv);
}

namespace {

constexpr std::array<uint8_t, 3> kVmrun = {0x0f, 0x01, 0xd8};
constexpr int kPollApic = 0x10;  // CPU_INTERRUPT_POLL
constexpr size_t kPageBytes = 4096;

const auto lock = bql_lock_impl != nullptr ? bql_lock_impl : qemu_mutex_lock_iothread_impl;
const auto unlock = bql_unlock != nullptr ? bql_unlock : qemu_mutex_unlock_iothread;

// Where CPUs share a thread, QEMU 10 passes the index of the CPU that translated the block, and not of the
// one that runs it.
void request_poll(unsigned /*cpu*/, void* /*argument*/) {
  lock(__FILE__, __LINE__);
  cpu_interrupt(current_cpu, kPollApic);
  unlock();
}

// Only the bytes in its first page can be read. A poll before another instruction does no harm.
bool may_be_vmrun(const Instruction* instruction) {
  const uint8_t* bytes = qemu_plugin_insn_haddr(instruction);
  const size_t readable = kPageBytes - reinterpret_cast<uintptr_t>(bytes) % kPageBytes;
  return bytes != nullptr && qemu_plugin_insn_size(instruction) == kVmrun.size() &&
         std::equal(bytes, bytes + std::min(readable, kVmrun.size()), kVmrun.begin());
}

// A VMRUN ends its block.
void on_translation(uint64_t /*plugin*/, Block* block) {
  const size_t count = qemu_plugin_tb_n_insns(block);
  if (count == 0) {
    return;
  }
  if (Instruction* last = qemu_plugin_tb_get_insn(block, count - 1); may_be_vmrun(last)) {
    qemu_plugin_register_vcpu_insn_exec_cb(last, request_poll, 0, nullptr);
  }
}

}  // namespace

const int qemu_plugin_version = bql_lock_impl != nullptr ? 2 : 1;

int qemu_plugin_install(uint64_t plugin, const void* /*system*/, int /*argc*/, char** /*argv*/) {
  if (lock == nullptr || unlock == nullptr) {
    return 1;
  }
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  return 0;
}
