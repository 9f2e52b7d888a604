/* The enter, leave and tail-call hooks that the JIT compiler puts into traced methods. They pass an event
 * to the agent's probe, and preserve all registers but the flags. */
#include "../asm.h"

/* The probe reports its caller's stack pointer plus the red zone, and adds the upper bits of its number
 * to that. `frame` is the address of the method's return address. */
.macro report site, frame
    .cfi_startproc
    push_saved rax
    /* After a detach, another session may use the agent. Our sites mean nothing to it. */
    mov rax, [rip + agent_link + LINK_AGENT]
    mov rax, [rax + SHARED + SHARED_OWNER]
    cmp rax, [rip + agent_link + LINK_OWNER]
    jne 1f
    lea rax, [\frame - RED_ZONE]
    sub rax, rsp
    shl rax, SITE_BITS - 3
    add rax, \site
    push rax
    .cfi_adjust_cfa_offset 8
    .if PROBE_ENTRY
    .error "the call needs an offset"
    .endif
    call [rip + agent_link + LINK_AGENT]
    pop rax
    .cfi_adjust_cfa_offset -8
1:  pop_saved rax
    ret
    .cfi_endproc
.endm

.macro function name
    .globl \name
    .hidden \name
    .p2align 4
\name:
.endm

    .text
    .hidden agent_link

/* The method's arguments are still in their registers, so its site is in r14, and its caller's stack
 * pointer in r15. */
function on_enter
    report r14, r15-8

function on_leave
    report SITE_EXIT, rsi-8

/* void end_deeper_calls(u64 stack_pointer) */
function end_deeper_calls
    report SITE_RETURN_POINT, rdi

/* void call_hook(void *argument) */
function call_hook
    .cfi_startproc
    mov rax, [rip + agent_link + LINK_AGENT]
    add rax, HOOK_ENTRY
    push HOOK_ASSEMBLY
    .cfi_adjust_cfa_offset 8
    call rax
    pop rax
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
