/* What is specific to the processor: x86, with 32 or 64 bits. */

/* The kernel's `pt_regs`. */
struct registers {
    u64 r15, r14, r13, r12, fp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    u64 call_number, pc, cs, flags, sp, ss;
};

INLINE u64 word_size(const struct registers *registers) {
    return (u16)registers->cs == 0x23 ? 4 : 8;
}

INLINE u64 thread_pointer(struct task_struct *task) { return task->thread.fsbase; }

INLINE u64 argument(const struct registers *registers, int index) {
    u64 wide[] = {registers->di, registers->si, registers->dx, registers->r10};
    u32 narrow[] = {registers->bx, registers->cx, registers->dx, registers->si};
    return word_size(registers) == 8 ? wide[index] : narrow[index];
}

/* Whether the thread is in mmap, mprotect or pkey_mprotect, which all take a range and a protection. */
INLINE int is_mapping(const struct registers *registers) {
    u64 call = registers->call_number;
    if (word_size(registers) == 8) return call == 9 || call == 10 || call == 329;
    return call == 192 || call == 125 || call == 380;
}

enum { HUGE_PAGE = 2 << 20 };
