/* What is specific to the processor: x86, with 32 or 64 bits. */

/* The kernel's `pt_regs`. */
struct registers {
    u64 r15, r14, r13, r12, fp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    u64 call_number, pc;
    u16 cs;
    u64 flags, sp, ss;
};


INLINE u64 word_size(const volatile struct registers *registers) {
    return registers->cs == 0x23 ? 4 : 8;
}

/* Those that unwinding by table needs. */
INLINE void read_main_registers(struct registers *to, const volatile struct registers *from) {
    to->pc = from->pc, to->sp = from->sp, to->fp = from->fp, to->cs = from->cs;
}

INLINE u64 thread_pointer(struct task_struct *task) { return task->thread.fsbase; }

INLINE u64 argument(const volatile struct registers *registers, int index) {
    u64 wide = index == 0 ? registers->di : index == 1 ? registers->si : registers->dx;
    u64 narrow = index == 0 ? registers->bx : index == 1 ? registers->cx : registers->dx;
    return word_size(registers) == 8 ? wide : (u32)narrow;
}

/* Whether the thread is in mprotect or pkey_mprotect, and asks for executable memory. */
INLINE int is_making_code(struct task_struct *task) {
    const struct registers *registers = user_registers(task);
    u64 call = registers->call_number;
    u64 executable = task->personality & READ_IMPLIES_EXEC ? PROT_EXEC | PROT_READ : PROT_EXEC;
    if (!(argument(registers, 2) & executable)) return 0;
    return word_size(registers) == 8 ? call == 10 || call == 329 : call == 125 || call == 380;
}

enum { LARGEST_KERNEL_STACK = 16 << 10 };
