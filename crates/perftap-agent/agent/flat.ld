/* Code and constants in one piece that runs at any address. There is no data. */
SECTIONS
{
    . = 0x10000;
    .text : { base = .; KEEP(*(.text.first)) *(.text .text.* .rodata .rodata.*) end = .; }
    .data : { *(.data .data.* .bss .bss.* .got .got.*) }
    /DISCARD/ : { *(.note .note.* .comment .eh_frame) }
}
ASSERT(SIZEOF(.data) == 0, "the agent cannot have variables")
ASSERT(end - base <= 0x4000, "the code overlaps the agent's state")
ENTRY(base)
