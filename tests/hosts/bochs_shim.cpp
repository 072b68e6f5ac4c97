// Preloaded into Bochs 3.0, which would else make a KVM guest panic on a host with several CPUs.
//
// After an exception, Bochs jumps back to its main loop. The loop for one CPU then notes the handler's
// address as that of the current instruction, but the loop for several doesn't. If a VM exit comes next, the
// guest resumes at the address from before the exception, and in kernel mode. So each jump notes the address
// first.

#include <csetjmp>
#include <cstdint>

// Bochs's debugger. To set a CPU's RIP also notes it.
extern uint8_t bx_cpu_count;
extern unsigned dbg_cpu;
uint64_t bx_dbg_get_rip();
void bx_dbg_set_rip_value(uint64_t rip);

[[noreturn]] void checked_jump(jmp_buf place, int value) asm("__longjmp_chk");

void checked_jump(jmp_buf place, int value) {
  for (dbg_cpu = 0; dbg_cpu < bx_cpu_count; ++dbg_cpu) {
    bx_dbg_set_rip_value(bx_dbg_get_rip());
  }
  dbg_cpu = 0;
  std::longjmp(place, value);  // NOLINT(cert-err52-cpp): the jump is Bochs's.
}
