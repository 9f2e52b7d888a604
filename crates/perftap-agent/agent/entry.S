/* The entry point that `vsinstr` gives a program. The fields are described in layout.rs. */
    .intel_syntax noprefix
    .section .text.first, "ax"
    .ascii "perftap\0"
    .org ENTRY_DISTANCE
    .quad 0
    .org ENTRY_TEXT_LENGTH
    .quad 0
    .org ENTRY_START
    endbr64
    /* Of the registers only rdx means something here: the loader's function to call at exit. */
    push rdx
    push rdx
    lea rdi, [rip + end]
    mov rsi, [rip + base + ENTRY_TEXT_LENGTH]
    call join
    pop rdx
    pop rdx
    lea rax, [rip + base]
    add rax, [rip + base + ENTRY_DISTANCE]
    jmp rax

    .section .note.GNU-stack, "", @progbits
