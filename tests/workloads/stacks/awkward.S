/* Hand-written frames for awkward.c. Each function calls the one that RDI points to. */
    .intel_syntax noprefix
    .text

.macro function name
    .globl \name
    .type \name, @function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

/* As in OpenSSL: the stack is realigned, and the old RSP is kept in the new frame. */
function base_in_memory
    .cfi_startproc
    mov rax, rsp
    .cfi_def_cfa_register rax
    push rbx
    .cfi_offset rbx, -16
    sub rsp, 200
    and rsp, -64
    mov [rsp + 24], rax
    /* The CFA is [rsp + 24] + 8. */
    .cfi_escape 0x0f, 5, 0x77, 24, 0x06, 0x23, 8
    xor ebx, ebx
    call rdi
    mov rsi, [rsp + 24]
    .cfi_def_cfa rsi, 8
    mov rbx, [rsi - 8]
    .cfi_restore rbx
    mov rsp, rsi
    .cfi_def_cfa_register rsp
    ret
    .cfi_endproc
end base_in_memory

/* The frame base stays in R11 across a call to a routine that is known to leave it alone. */
function base_in_scratch_register
    .cfi_startproc
    mov r11, rsp
    .cfi_def_cfa_register r11
    sub rsp, 100
    and rsp, -32
    call keeps_r11
    mov rsp, r11
    .cfi_def_cfa_register rsp
    ret
    .cfi_endproc
end base_in_scratch_register

function keeps_r11
    .cfi_startproc
    push r11
    .cfi_adjust_cfa_offset 8
    .cfi_offset r11, -16
    xor r11d, r11d
    call rdi
    pop r11
    .cfi_adjust_cfa_offset -8
    .cfi_restore r11
    ret
    .cfi_endproc
end keeps_r11

/* The return address leaves the stack for RBX, which takes its place there. */
function return_address_in_register
    .cfi_startproc
    xchg rbx, [rsp]
    .cfi_register rip, rbx
    .cfi_offset rbx, -8
    push rax
    .cfi_adjust_cfa_offset 8
    call rdi
    pop rax
    .cfi_adjust_cfa_offset -8
    xchg rbx, [rsp]
    .cfi_offset rip, -8
    .cfi_restore rbx
    ret
    .cfi_endproc
end return_address_in_register

/* Runs the function on the stack whose top is in RSI. */
function on_another_stack
    .cfi_startproc
    push r12
    .cfi_adjust_cfa_offset 8
    .cfi_offset r12, -16
    mov r12, rsp
    .cfi_def_cfa_register r12
    mov rsp, rsi
    call rdi
    mov rsp, r12
    .cfi_def_cfa_register rsp
    pop r12
    .cfi_adjust_cfa_offset -8
    .cfi_restore r12
    ret
    .cfi_endproc
end on_another_stack

/* No unwind information and no frame pointer. */
function no_table
    push rbp
    mov ebp, 1
    sub rsp, 48
    call rdi
    add rsp, 48
    pop rbp
    ret
end no_table

    .section .note.GNU-stack, "", @progbits
