/* Architecture-specific code: 32-bit and 64-bit x86. */

enum { PAGE_SIZE = 4096 };

/* The kernel's layout, which is fixed, so it needs no CO-RE relocations. */
struct pt_regs {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    u64 orig_ax, ip;
    u16 cs;
    u64 flags, sp, ss;
};

/* The context of a program that a perf event runs. */
struct bpf_perf_event_data {
    struct pt_regs regs;
    u64 sample_period;
};


INLINE u64 word_size(const volatile struct pt_regs *regs) {
    return regs->cs == 0x23 ? 4 : 8;
}

/* Copies the registers that table-based unwinding needs. */
INLINE void copy_unwind_regs(struct pt_regs *to, const volatile struct pt_regs *from) {
    to->ip = from->ip, to->sp = from->sp, to->bp = from->bp, to->cs = from->cs;
}

INLINE u64 frame_pointer(struct pt_regs *regs) { return regs->bp; }

INLINE u64 thread_pointer(struct task_struct *task) { return task->thread.fsbase; }

INLINE u64 syscall_arg(const volatile struct pt_regs *regs, int index) {
    u64 wide = index == 0 ? regs->di : index == 1 ? regs->si : regs->dx;
    u64 narrow = index == 0 ? regs->bx : index == 1 ? regs->cx : regs->dx;
    return word_size(regs) == 8 ? wide : (u32)narrow;
}

/* Whether the thread is in mprotect or pkey_mprotect, and asks for executable memory. */
INLINE int is_in_mprotect_exec(struct task_struct *task) {
    const struct pt_regs *regs = bpf_task_pt_regs(task);
    u64 call = regs->orig_ax;
    u64 executable = task->personality & READ_IMPLIES_EXEC ? PROT_EXEC | PROT_READ : PROT_EXEC;
    if (!(syscall_arg(regs, 2) & executable)) return 0;
    return word_size(regs) == 8 ? call == 10 || call == 329 : call == 125 || call == 380;
}

enum { THREAD_SIZE = 16 << 10 };
