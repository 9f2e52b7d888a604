/* The entry point that `vsinstr` gives a program. The fields are described in layout.rs. */
    .intel_syntax noprefix
    .section .text.first, "ax"
    .ascii "perftap\0"
    .org ENTRY_DISPLACEMENT
    .quad 0
    .org ENTRY_TEXT_LENGTH
    .quad 0
    .org ENTRY_START
    endbr64
    /* Only rdx is live here: it holds the dynamic loader's exit handler (`rtld_fini`). */
    push rdx
    push rdx
    lea rdi, [rip + end]
    mov rsi, [rip + base + ENTRY_TEXT_LENGTH]
    call join
    pop rdx
    pop rdx
    lea rax, [rip + base]
    add rax, [rip + base + ENTRY_DISPLACEMENT]
    jmp rax

    .section .note.GNU-stack, "", @progbits
