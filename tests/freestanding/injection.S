// A hypervisor for the emulated CPU, which injects one interrupt into its guest. The handler prints a letter
// and asks for a reset. That kicks the CPU, and if the interrupt then comes again, so does the letter.

#define CODE 0x08
#define DATA 0x10
#define VALID 0x80000000
#define VECTOR 0x30
#define SERIAL 0x3f8
#define RESET 0xcf9
#define EFER 0xc0000080
#define EFER_SVME 0x1000
#define VM_HSAVE_PA 0xc0010117

#include "pvh_note.inc"

.macro write_port port, value
  mov $\port, %dx
  mov $\value, %al
  out %al, %dx
.endm

.macro segment offset, selector, attributes, limit, base
.org control_block + \offset
  .word \selector, \attributes
  .long \limit, \base
.endm

.macro field offset, value
.org control_block + \offset
  .long \value
.endm

.text
.code32
.globl _start
_start:
  mov $handler, %eax
  mov %ax, idt + VECTOR * 8
  movl $(0x8e00 << 16 | CODE), idt + VECTOR * 8 + 2
  shr $16, %eax
  mov %ax, idt + VECTOR * 8 + 6

  mov $EFER, %ecx
  rdmsr
  or $EFER_SVME, %eax
  wrmsr
  mov $VM_HSAVE_PA, %ecx
  mov $host_state, %eax
  xor %edx, %edx
  wrmsr

  // An interrupt of the host's own would hide the fault.
  write_port 0x21, 0xff
  write_port 0xa1, 0xff
  mov $control_block, %eax
  vmrun
spin:
  jmp spin

handler:
  write_port SERIAL, 'i'
  write_port RESET, 6
  jmp spin

.data
.balign 4096
control_block:
  field 0x010, 1  // Intercepts VMRUN alone.
  field 0x058, 1  // ASID
  field 0x0a8, (VALID|VECTOR)  // EVENTINJ: an external interrupt.
  segment 0x410, CODE, 0xc9b, -1, 0  // CS
  segment 0x420, DATA, 0xc93, -1, 0  // SS
  segment 0x430, DATA, 0xc93, -1, 0  // DS
  segment 0x460, 0, 0, 23, gdt  // GDTR
  segment 0x480, 0, 0, 2047, idt  // IDTR
  field 0x4d0, EFER_SVME
  field 0x558, 0x11  // CR0: protected mode, without paging.
  field 0x570, 2  // RFLAGS
  field 0x578, spin  // RIP
  field 0x5d8, stack  // RSP
.balign 4096
gdt: .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff

.bss
.balign 4096
host_state: .skip 4096
idt: .skip 4096
  .skip 4096
stack:
