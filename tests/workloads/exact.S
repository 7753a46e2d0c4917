/* Executes 3 + 7 * PAGES + 3 instructions, among them 2 * PAGES stores and PAGES + 1 branches.
   Each page faults in the middle of a block, and CPUID exits from the middle of the next. */
#define PAGES 500
    .globl _start
_start:
    lea pages(%rip), %rsi
    mov $PAGES, %edi
    nop
1:  add $4096, %rsi
    movb $1, -1(%rsi)
    xor %eax, %eax
    cpuid
    movb $1, -2(%rsi)
    dec %edi
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall

    .bss
    .balign 4096
pages:
    .skip PAGES * 4096
    .section .note.GNU-stack, "", @progbits
