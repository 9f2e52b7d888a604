/* Macros for the assembly sources. */
#include "agent.h"
    .intel_syntax noprefix

.macro push_saved register
    push \register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
.endm

.macro pop_saved register
    pop \register
    .cfi_adjust_cfa_offset -8
    .cfi_restore \register
.endm

/* Hashes the thread pointer in rax to the offset of its first-choice entry in the thread table. */
.macro hash_thread into
    movabs \into, GOLDEN_RATIO
    imul \into, rax
    shr \into, 64 - MAX_THREADS_BITS
    and \into, [rip + base + STATE_THREAD_MASK]
.endm

/* The prologue of a detour target, entered with r11 pushed. `leave_allocator` is its personality
 * routine, so it runs when an exception unwinds through the detour. */
.macro start_detour
    .cfi_startproc
    .cfi_personality 0x1b /* pcrel, sdata4 */, leave_allocator
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset r11, 0
.endm

    .section .note.GNU-stack, "", @progbits
