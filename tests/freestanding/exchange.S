// Runs CMPXCHG8B and CMPXCHG16B on the emulated CPU, each after an addition, as Linux's allocator does. Each case
// prints "y" if the flags are right, and otherwise "n".

#define CODE 0x08
#define SERIAL 0x3f8
#define RESET 0xcf9
#define EFER 0xc0000080
#define EFER_LME 0x100
#define CR0_PG 0x80000000
#define CR4_PAE 0x20
#define WRITABLE 0x03
#define HUGE 0x80
#define OPERAND 0x7fff0000
#define NO_FLAGS 0x02

#include "pvh_note.inc"

.macro print_if condition
  mov $'y', %al
  j\condition 1f
  mov $'n', %al
1:
  mov $SERIAL, %dx
  out %al, %dx
.endm

.macro end_block
  jmp 1f
1:
.endm

.macro add_then exchange:vararg
  end_block
  mov $OPERAND, %edi
  mov $1, %eax
  add %rdi, %rax
  // It finds another value in the cell, so ZF is clear. It changes no other flag, and the addition set none.
  \exchange
  pushf
  pop %rax
  cmp $NO_FLAGS, %eax
  print_if e
.endm

// What QEMU gets wrong depends on how the block before set the flags.
.macro after earlier:vararg
  \earlier
  add_then lock cmpxchg8b (%rsi)
  \earlier
  add_then cmpxchg16b %gs:(%rsi)
.endm

.text
.code32
.globl _start
_start:
  mov $CR4_PAE, %eax
  mov %eax, %cr4
  mov $page_tables, %eax
  mov %eax, %cr3
  mov $EFER, %ecx
  rdmsr
  or $EFER_LME, %eax
  wrmsr
  mov %cr0, %eax
  or $CR0_PG, %eax
  mov %eax, %cr0
  lgdt gdt_register
  ljmp $CODE, $long_mode

.code64
long_mode:
  mov $stack, %esp
  mov $cell, %esi
  after stc
  after inc %ecx
  after dec %rcx
  after cmp %ecx, %ecx

  // This operand only looks like their opcode.
  mov $1, %ecx
  cmp $2, %ecx
  lahf
  add %edi, %eax
  mov $0x0ec70f, %edx
  cmp $2, %ecx
  end_block
  print_if c

  mov $RESET, %dx
  mov $6, %al
  out %al, %dx
spin:
  jmp spin

.data
.balign 4096
// They map the first 2 MiB.
page_tables:
  .quad . + 4096 + WRITABLE
.balign 4096
  .quad . + 4096 + WRITABLE
.balign 4096
  .quad HUGE + WRITABLE
.balign 4096
gdt: .quad 0, 0x00af9b000000ffff
gdt_register:
  .word 15
  .long gdt

.bss
.balign 16
cell: .skip 16
  .skip 64
stack:
