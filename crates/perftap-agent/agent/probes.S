/* The ways into the agent. A trampoline steps over the red zone, pushes a number and calls one of
 * them. They leave every register and flag as it was, since a caller may rely on any that it knows
 * the callee to leave alone. */
#include "agent.h"
    .intel_syntax noprefix

.macro save
    push rax
    lahf
    seto al
    push rax
    push rcx
    push rdx
    push rsi
    push rdi
.endm
#define NUMBER 56
#define TARGET_STACK (64 + RED_ZONE)

.macro restore_and_return
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax
    add al, 0x7f /* Overflows if it had before. */
    sahf
    pop rax
    ret
.endm

.macro call_c function
    push r8
    push r9
    push r10
    push r11
    push rbp
    mov rbp, rsp
    and rsp, -16
    call \function
    leave
    pop r11
    pop r10
    pop r9
    pop r8
.endm

    .section .text.first, "ax"
    .org PROBE_ENTRY
    jmp probe

    .org HOOK_ENTRY
    save
    mov rsi, rdi
    mov rdi, [rsp + NUMBER]
    call_c hook
    restore_and_return

    .org DETOUR_ENTRIES
    jmp on_any
    .org DETOUR_ENTRIES + DETOUR_ENTRY_SIZE
    jmp on_allocate
    .org DETOUR_ENTRIES + 2 * DETOUR_ENTRY_SIZE
    jmp on_free

/* Records one event. */
    .p2align 6
probe:
    save
    rdfsbase rax
    movabs rcx, SEAT_HASH
    imul rcx, rax
    shr rcx, 64 - TABLE_BITS
    imul ecx, ecx, SEAT_SIZE
    lea rsi, [rip + base + TABLE]
    add rsi, rcx
    test rax, rax
    jz .Lprepare
    cmp rax, [rsi + SEAT_KEY]
    jne .Lprepare
    mov ecx, [rsi + SEAT_TID_PLACE]
    mov ecx, [rax + rcx]
    cmp ecx, [rsi + SEAT_TID]
    jne .Lprepare
    lea rdi, [rip + base + ARENA]
    add rdi, [rsi + SEAT_SLOT]
    mov rax, [rdi + SLOT_OWNER]
    xor rax, [rsi + SEAT_TICKET]
    or rax, [rip + base + STATE + STATE_CONFINED]
    jnz .Lprepare
    mov rax, [rdi + SLOT_HEAD]
    cmp rax, [rsi + SEAT_LIMIT]
    jae .Lprepare
.Lrecord:
    rdtsc
    /* One instruction, so a signal handler cannot take the same place. Only this thread writes here. */
    mov ecx, 1
    xadd [rdi + SLOT_HEAD], rcx
    shl rdx, 32 + STAMP_BITS
    shl rax, STAMP_BITS
    or rax, rdx
    mov rdx, rcx
    shr rdx, STAMP_SHIFT
    movzx edx, dx
    or rax, rdx
    and rcx, [rsi + SEAT_MASK]
    shl rcx, 4
    add rcx, [rsi + SEAT_RING]
    lea rdi, [rip + base + ARENA]
    lea rdx, [rsp + TARGET_STACK]
    shr rdx, 3
    shl rdx, SITE_BITS
    or rdx, [rsp + NUMBER]
    mov [rdi + rcx + 8], rdx
    mov [rdi + rcx], rax
.Ldone:
    restore_and_return
.Lprepare:
    rdfsbase rdi
    call_c prepare
    test rax, rax
    jz .Ldone
    mov rsi, rax
    lea rdi, [rip + base + ARENA]
    add rdi, [rsi + SEAT_SLOT]
    jmp .Lrecord

/* Runs probes just as trampolines do, with nothing between them, so that their cost can be read off. */
    .globl calibrate
    .hidden calibrate
calibrate:
    mov ecx, CALIBRATION_PROBES
    lea rax, [rip + base + PROBE_ENTRY]
.Lagain:
    jmp .Ltrampoline
.Lback:
    dec ecx
    jnz .Lagain
    ret
    .p2align 6
.Ltrampoline:
    lea rsp, [rsp - RED_ZONE]
    push SITE_CALIBRATE
    call rax
    lea rsp, [rsp + RED_ZONE + 8]
    jmp .Lback

    .section .note.GNU-stack, "", @progbits
