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

/* The offset of the home entry, in the thread table, of the thread pointer in rax. */
.macro hash_thread into
    movabs \into, GOLDEN_RATIO
    imul \into, rax
    shr \into, 64 - MAX_THREADS_BITS
    and \into, [rip + base + STATE_THREAD_MASK]
.endm

/* Starts code that a detour jumps to, with r11 pushed. An exception that passes calls `leave_allocator`. */
.macro start_detour
    .cfi_startproc
    .cfi_personality 0x1b /* pcrel, sdata4 */, leave_allocator
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset r11, 0
.endm

    .section .note.GNU-stack, "", @progbits
