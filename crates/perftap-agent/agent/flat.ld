/* Links code, constants and CFI into one position-independent image with no writable data. */
SECTIONS
{
    . = 0x10000;
    .text : { base = .; KEEP(*(.text.first)) *(.text .text.* .rodata .rodata.*) end = .; }
    .eh_frame_hdr : { eh_frame_hdr = .; *(.eh_frame_hdr) }
    .eh_frame : { KEEP(*(.eh_frame)) }
    .data : { *(.data .data.* .bss .bss.* .got .got.*) }
    /DISCARD/ : { *(.note .note.* .comment) }
}
ASSERT(SIZEOF(.data) == 0, "the agent cannot have variables")
ASSERT(ADDR(.eh_frame) + SIZEOF(.eh_frame) - base <= 0x8000, "the code overlaps the agent's state")
ENTRY(base)
