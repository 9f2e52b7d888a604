/* Fast paths for detours that usually have nothing to report. They are entered like `on_detour`. */
#include "../asm.h"
#define POP_R11 2

    .text
/* For a function whose first argument is the size. Most calls only decrement the sampling
 * countdown. */
    .globl on_malloc
    .hidden on_malloc
    .p2align 6
on_malloc:
    start_detour
    push_saved r10
    rdfsbase rax
    hash_thread r10
    push_saved rbx
    lea rbx, [rip + base + THREADS]
    add rbx, r10
    xor rax, [rbx + THREAD_HEAP_KEY]
    mov r10, [rip + base + SHARED + HEAP_EPOCH]
    xor r10, [rbx + THREAD_EPOCH]
    or rax, r10
    or rax, [rbx + THREAD_ALLOCATOR_FRAME]
    jnz .Lslow
    cmp rdi, 1 /* An empty block counts as one byte. */
    mov rax, [rbx + THREAD_COUNTDOWN]
    sbb rax, rdi
    jbe .Lslow
    mov [rbx + THREAD_COUNTDOWN], rax
    mov [rbx + THREAD_ALLOCATOR_FRAME], rsp
    mov r10, [rsp + 8]
    add r11, POP_R11
    call r11
    mov qword ptr [rbx + THREAD_ALLOCATOR_FRAME], 0
    mov [rbx + THREAD_LAST_BLOCK], rax
    .cfi_remember_state
    pop_saved rbx
    mov r11, [rsp + 8]
    add rsp, 16
    .cfi_adjust_cfa_offset -16
    ret
.Lslow:
    .cfi_restore_state
    pop_saved rbx
    pop_saved r10
    jmp on_detour
    .cfi_endproc

/* For a function that frees its first argument. Most blocks were never sampled. */
    .globl on_free
    .hidden on_free
    .p2align 6
on_free:
    start_detour
    cmp qword ptr [rip + base + SHARED + HEAP_INTERVAL], 1
    je on_detour
    push_saved rax
    push_saved r10
    movabs rax, GOLDEN_RATIO
    imul rax, rdi
    shr rax, 64 - MAX_FILTER_BITS
    and rax, [rip + base + STATE_FILTER_MASK]
    lea r10, [rip + base + ADDRESS_FILTER]
    cmp byte ptr [r10 + rax], 0
    pop_saved r10
    pop_saved rax
    jne on_detour
    jmp r11
    .cfi_endproc
