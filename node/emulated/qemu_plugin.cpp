// A plugin for the emulated host's QEMU. It makes up for two bugs, each of which now and then crashes Linux.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

struct Block;
struct Instruction;
struct Cpu;

// The start of QEMU's VersionInfo.
struct Version {
  const std::array<int64_t, 3>* numbers;
};

extern "C" {

// QEMU's interface for plugins, whose header Debian 12 doesn't ship.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, Block*));
void qemu_plugin_register_vcpu_insn_exec_cb(Instruction* instruction, void (*callback)(unsigned, void*),
                                            int flags, void* argument);
size_t qemu_plugin_tb_n_insns(const Block* block);
Instruction* qemu_plugin_tb_get_insn(const Block* block, size_t index);
size_t qemu_plugin_insn_size(const Instruction* instruction);
const uint8_t* qemu_plugin_insn_haddr(const Instruction* instruction);
// QEMU 9.1 changed its signature, so it is called only under 7.2.
const uint8_t* qemu_plugin_insn_data(const Instruction* instruction);

// Its own symbols. QEMU 9 renamed the big lock, and ceased to take plugins of the first version.
extern __thread Cpu* current_cpu;
void cpu_interrupt(Cpu* cpu, int requests);
[[gnu::weak]] void qemu_mutex_lock_iothread_impl(const char* file, int line);
[[gnu::weak]] void qemu_mutex_unlock_iothread();
[[gnu::weak]] void bql_lock_impl(const char* file, int line);
[[gnu::weak]] void bql_unlock();
[[gnu::weak]] bool cpu_unwind_state_data(Cpu* cpu, uintptr_t host_address, uint64_t* data);
Version* qmp_query_version(void* error);
void qapi_free_VersionInfo(Version* version);

extern const int qemu_plugin_version;
int qemu_plugin_install(uint64_t plugin, const void* system, int argc, char** argv);
}

namespace {

// When VMRUN injects an interrupt, QEMU (7.2 to 10.2 at least) delivers it, but leaves its vector behind as
// the pending exception. If another thread then kicks the CPU at the wrong moment, the guest gets that vector
// again, even with its interrupts off, and Linux deadlocks or crashes. QEMU forgets the vector whenever it
// serves an interrupt request, which it does before it heeds a kick. So each VMRUN gets a request that does
// nothing.
namespace interrupts {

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
void guard(Block* block) {
  const size_t count = qemu_plugin_tb_n_insns(block);
  if (count == 0) {
    return;
  }
  if (Instruction* last = qemu_plugin_tb_get_insn(block, count - 1); may_be_vmrun(last)) {
    qemu_plugin_register_vcpu_insn_exec_cb(last, request_poll, 0, nullptr);
  }
}

}  // namespace interrupts

// QEMU keeps the last operation and its operands in place of the flags, and stores the operation only when it
// must. Before CMPXCHG8B and CMPXCHG16B, QEMU 7.2 forgets to, and works the flags out with a stale one. Some
// operations take a whole operand for flags, so an address can become EFLAGS, and an interrupt right
// afterwards saves its trap flag and the rest. Linux's allocator runs CMPXCHG16B all the time. So the true
// operation is stored first.
namespace flags {

constexpr uint64_t kAlreadyStored = 0;  // CC_OP_DYNAMIC

// The start of QEMU 7.2's CPUX86State.
struct Registers {
  std::array<uint64_t, 16> general;
  uint64_t rip;
  uint64_t other_flags;
  std::array<uint64_t, 3> operands;
  uint32_t operation;
};

bool are_at_risk = false;

void store_operation(unsigned /*cpu*/, void* /*argument*/) {
  std::array<uint64_t, 2> unwound{};
  cpu_unwind_state_data(current_cpu, reinterpret_cast<uintptr_t>(__builtin_return_address(0)),
                        unwound.data());
  if (const auto [rip, operation] = unwound; operation != kAlreadyStored) {
    // Translated code keeps the registers' address in RBP, which this frame has saved.
    (*static_cast<Registers**>(__builtin_frame_address(0)))->operation = operation;
  }
}

bool is_prefix(uint8_t byte) {
  constexpr std::array<uint8_t, 11> kLegacy = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65,
                                               0x66, 0x67, 0xf0, 0xf2, 0xf3};
  const bool is_rex = byte >> 4 == 4;
  return is_rex || std::ranges::find(kLegacy, byte) != kLegacy.end();
}

// Their opcode is 0F C7 /1. The match must be exact: around other instructions, QEMU's optimizer counts on
// the stored operation staying as it was.
bool exchanges_pair(const Instruction* instruction) {
  const std::span bytes(qemu_plugin_insn_data(instruction), qemu_plugin_insn_size(instruction));
  const std::span opcode(std::ranges::find_if_not(bytes, is_prefix), bytes.end());
  return opcode.size() >= 3 && opcode[0] == 0x0f && opcode[1] == 0xc7 && (opcode[2] >> 3 & 7) == 1;
}

void guard(Block* block) {
  for (size_t index = 0; index < qemu_plugin_tb_n_insns(block); ++index) {
    if (Instruction* instruction = qemu_plugin_tb_get_insn(block, index); exchanges_pair(instruction)) {
      qemu_plugin_register_vcpu_insn_exec_cb(instruction, store_operation, 0, nullptr);
    }
  }
}

}  // namespace flags

bool is_qemu_7_2() {
  Version* version = qmp_query_version(nullptr);
  const auto [major, minor, patch] = *version->numbers;
  qapi_free_VersionInfo(version);
  return major == 7 && minor == 2;
}

void on_translation(uint64_t /*plugin*/, Block* block) {
  interrupts::guard(block);
  if (flags::are_at_risk) {
    flags::guard(block);
  }
}

}  // namespace

const int qemu_plugin_version = bql_lock_impl != nullptr ? 2 : 1;

int qemu_plugin_install(uint64_t plugin, const void* /*system*/, int /*argc*/, char** /*argv*/) {
  if (interrupts::lock == nullptr || interrupts::unlock == nullptr) {
    return 1;
  }
  flags::are_at_risk = is_qemu_7_2();
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  return 0;
}
