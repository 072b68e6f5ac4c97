// From the PVH entry point to 64-bit ring 3. A software KVM interprets ring 0, and runs only ring 3 natively.

#define MAPPED_GIB 9
#define USER_PAGE 0x07
#define HUGE_USER_PAGE 0x87
#define KERNEL_CODE 0x08
#define KERNEL_DATA 0x10
#define USER_DATA 0x1b
#define USER_CODE 0x23
#define TASK 0x28
#define CODE_32 0x38
#define MAX_CPUS 32
#define SECONDARY_STACK_BYTES 4096
#define PROTECTION_FAULT 13
#define SERIAL_VECTOR 0x24

#include "pvh_note.inc"

.macro write_port port, value
  mov $\value, %al
  out %al, $\port
.endm

.macro set_gate vector, handler
  mov $\handler, %eax
  mov %ax, idt + \vector * 16
  movl $(0x8e00 << 16 | KERNEL_CODE), idt + \vector * 16 + 2
  shr $16, %eax
  mov %ax, idt + \vector * 16 + 6
.endm

.text
.code32
.globl _start
_start:
  // Identity-map the first 9 GiB, which hold 8 of RAM.
  movl $(directory_pointers + USER_PAGE), top_table
  xor %ecx, %ecx
1:mov %ecx, %eax
  shl $12, %eax
  add $(directories + USER_PAGE), %eax
  mov %eax, directory_pointers(, %ecx, 8)
  inc %ecx
  cmp $MAPPED_GIB, %ecx
  jne 1b
  xor %ecx, %ecx
2:mov %ecx, %eax
  shl $21, %eax
  or $HUGE_USER_PAGE, %eax
  mov %eax, directories(, %ecx, 8)
  mov %ecx, %eax
  shr $11, %eax
  mov %eax, directories + 4(, %ecx, 8)
  inc %ecx
  cmp $(MAPPED_GIB * 512), %ecx
  jne 2b

  set_gate PROTECTION_FAULT, halt_for_user
  set_gate SERIAL_VECTOR, serial_interrupt
  mov $task_state, %eax
  mov %ax, gdt + TASK + 2
  shr $16, %eax
  mov %al, gdt + TASK + 4

  // The interrupt controller: vectors from 0x20, no acknowledgements, and only the serial port.
  write_port 0x20, 0x11
  write_port 0x21, 0x20
  write_port 0x21, 0x04
  write_port 0x21, 0x03
  write_port 0x21, 0xef
  // The local APIC passes it on. Not every machine's firmware sees to that.
  movl $0x1ff, 0xfee000f0
  movl $0x700, 0xfee00350

  enter_long_mode:
  mov $0x620, %eax  // PAE and SSE
  mov %eax, %cr4
  mov $top_table, %eax
  mov %eax, %cr3
  mov $0xc0000080, %ecx  // EFER: long mode
  rdmsr
  or $0x100, %eax
  wrmsr
  mov $0x80010033, %eax  // Paging
  mov %eax, %cr0
  lgdt gdt_pointer
  ljmp $KERNEL_CODE, $long_mode

// The other vCPUs begin in real mode, at a copy of these 64 bytes, and have 0 in EBX.
.code16
.globl trampoline
trampoline:
  lgdtl %cs:3f - trampoline
  mov $0x33, %eax
  mov %eax, %cr0
  ljmpl $CODE_32, $secondary_start
3:.word gdt_pointer - gdt - 1
  .long gdt
  .org trampoline + 64

.code32
secondary_start:
  mov $KERNEL_DATA, %eax
  mov %eax, %ds
  xor %ebx, %ebx
  jmp enter_long_mode

.code64
secondary_long_mode:
  mov $1, %edi
  lock xadd %edi, started_cpus
  imul $SECONDARY_STACK_BYTES, %edi, %eax
  add $(secondary_stacks - 8), %eax
  mov %eax, %esp
  push $USER_DATA
  push %rax
  push $0x3002
  push $USER_CODE
  push $secondary_main
  iretq

long_mode:
  mov $KERNEL_DATA, %eax
  mov %eax, %ss
  test %ebx, %ebx
  jz secondary_long_mode
  mov $kernel_stack, %esp
  lidt idt_pointer
  mov $TASK, %eax
  ltr %ax
  mov %ebx, %edi
  push $USER_DATA
  push $(user_stack - 8)
  push $0x3002  // May use ports; takes no interrupts.
  push $USER_CODE
  push $guest_main
  iretq

// Ring 3 may not halt, so its `hlt` comes here, and is done for it. Any other fault resets the machine.
halt_for_user:
  add $8, %rsp
  push %rax
  mov 8(%rsp), %rax
  cmpb $0xf4, (%rax)
  pop %rax
  jne triple_fault
  incq (%rsp)
  sti
  hlt
  cli
serial_interrupt:
  iretq

triple_fault:
  ud2

.data
.balign 16
gdt:
  .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cff3000000ffff, 0x00affb000000ffff
  .quad 0x0000890000000000 + task_state_end - task_state - 1, 0
  .quad 0x00cf9b000000ffff
gdt_pointer:
  .word gdt_pointer - gdt - 1
  .quad gdt
idt_pointer:
  .word 256 * 16 - 1
  .quad idt
.balign 16
task_state:
  .long 0
  .quad kernel_stack
  .fill 90
  .word 104
  .fill 256  // Ports 0 to 0x7ff are open to ring 3.
  .byte 0xff
task_state_end:

.bss
.balign 4096
top_table: .skip 4096
directory_pointers: .skip 4096
directories: .skip MAPPED_GIB * 4096
idt: .skip 4096
  .skip 4096
kernel_stack:
  .skip 16384
user_stack:
secondary_stacks:
  .skip MAX_CPUS * SECONDARY_STACK_BYTES
.globl started_cpus
started_cpus: .skip 4
