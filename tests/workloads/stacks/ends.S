/* Frames for ends.c that make a stack look whole, or look broken. Each calls the function in RDI.
 *
 * Those that have an `_end` label hold no address, so that a copy can stand in for generated code.
 */
    .intel_syntax noprefix
    .text

.macro function name
    .globl \name
    .type \name, @function
\name:
.endm

.macro end name
    .globl \name\()_end
\name\()_end:
    .size \name, . - \name
.endm

/* Hides from any analysis what the rest of the function does. */
.macro jump_by_pointer
    lea rax, [rip + 1f]
    jmp rax
1:
.endm

/* Leaves RBP alone, and moves RSP by an amount that no analysis knows. */
function frameless
    push rbx
    mov ebx, 32
    sub rsp, rbx
    call rdi
    add rsp, rbx
    pop rbx
    ret
end frameless

/* A caller with a frame pointer, and then the function that hides it. */
function framed_then_frameless
    push rbp
    mov rbp, rsp
    call 2f
    pop rbp
    ret
2:  sub rsp, 24
    call rdi
    jump_by_pointer
    add rsp, 24
    ret
end framed_then_frameless

/* The same, with a way out that can be read, as in a small method that .NET has optimised. */
function framed_then_plain
    push rbp
    mov rbp, rsp
    call 2f
    pop rbp
    ret
2:  push rax
    call rdi
    inc rax
    add rsp, 8
    ret
end framed_then_plain

/* The rest keep a frame pointer, and have a stale return address, from RSI, among their locals. */
function framed_like_wasmtime
    push rbp
    mov rbp, rsp
    sub rsp, 32
    mov [rsp + 8], rsi
    call rdi
    jump_by_pointer
    leave
    ret
end framed_like_wasmtime

function framed_like_dotnet
    push rbp
    push r15
    push rbx
    sub rsp, 32
    lea rbp, [rsp + 48]
    mov [rsp + 8], rsi
    call rdi
    jump_by_pointer
    add rsp, 32
    pop rbx
    pop r15
    pop rbp
    ret
end framed_like_dotnet

function framed_like_v8
    push rbp
    mov rbp, rsp
    jump_by_pointer
    push rsi
    push rsi
    call rdi
    mov rax, [rbp - 8]
    jump_by_pointer
    leave
    ret
end framed_like_v8

function undefined_return_address
    .cfi_startproc
    push rbx
    .cfi_undefined rip
    mov ebx, 32
    sub rsp, rbx
    xor eax, eax
    xchg rax, rbp
    push rax
    push rax
    call rdi
    pop rbp
    pop rbp
    add rsp, rbx
    pop rbx
    ret
    .cfi_endproc
end undefined_return_address

/* Starts the function on the stack whose top is in RSI, as Ruby starts a fiber. */
function with_null_return_address
    mov rsp, rsi
    push 0
    jmp rdi
end with_null_return_address

/* Stops where a new thread would be after `clone`, but the call is `sched_yield`. */
function after_system_call
    push rbp
    xor ebp, ebp
    mov eax, 24
    syscall
    test rax, rax
    jump_by_pointer
    pop rbp
    ret
end after_system_call

    .section .note.GNU-stack, "", @progbits
