/* The ways into the heap's hooks. A trampoline at a function's entry pushes r11, points it at the
 * function's own code, and jumps here. That code starts by popping r11, and before it lie the distance
 * to a substitute and the function's shape.
 *
 * Every register but the result is left as it was: a caller that was compiled together with the
 * function may know which ones that uses. */
#include "heap.h"
    .intel_syntax noprefix
#define POP_R11 2

    .text
/* For a function whose first argument is the size. Most calls only count down. */
    .globl on_allocate
    .hidden on_allocate
    .p2align 6
on_allocate:
    push r10
    rdfsbase rax
    movabs r10, SEAT_HASH
    imul r10, rax
    shr r10, 64 - TABLE_BITS
    shl r10, 6
    push rbx
    lea rbx, [rip + base + DESKS]
    add rbx, r10
    xor rax, [rbx + DESK_THREAD]
    mov r10, [rip + base + ARENA + HEAP_EPOCH]
    xor r10, [rbx + DESK_EPOCH]
    or rax, r10
    or rax, [rbx + DESK_INSIDE]
    jnz .Lslow
    cmp rdi, 1 /* An empty block counts as one byte. */
    mov rax, [rbx + DESK_COUNTDOWN]
    sbb rax, rdi
    jbe .Lslow
    mov [rbx + DESK_COUNTDOWN], rax
    mov [rbx + DESK_INSIDE], rsp
    mov r10, [rsp + 8]
    add r11, POP_R11
    call r11
    mov qword ptr [rbx + DESK_INSIDE], 0
    mov [rbx + DESK_LATEST], rax
    pop rbx
    mov r11, [rsp + 8]
    add rsp, 16
    ret
.Lslow:
    pop rbx
    pop r10
    jmp on_any

/* For a function that frees its first argument. Most blocks were never sampled. */
    .globl on_free
    .hidden on_free
    .p2align 6
on_free:
    cmp qword ptr [rip + base + ARENA + HEAP_INTERVAL], 1
    je on_any
    push rax
    push r10
    movabs rax, SEAT_HASH
    imul rax, rdi
    shr rax, 64 - SIEVE_BITS
    lea r10, [rip + base + SIEVE]
    cmp byte ptr [r10 + rax], 0
    pop r10
    pop rax
    jne on_any
    jmp r11

    .globl on_any
    .hidden on_any
on_any:
    push r11
    push rbp
    push rax
    push r9
    push r8
    push rcx
    push rdx
    push rsi
    push rdi
    mov rbp, rsp
    push r10
    and rsp, -16
    mov rdi, rbp
    call intercept
    mov r10, [rbp - 8]
    mov rsp, rbp
    test eax, eax
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop r8
    pop r9
    pop rax
    pop rbp
    pop r11
    jnz .Ldone
    jmp r11
.Ldone:
    pop r11
    ret

    .section .note.GNU-stack, "", @progbits
