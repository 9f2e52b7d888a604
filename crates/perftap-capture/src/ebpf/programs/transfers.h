/* Concurrency mode: the targets' reads and writes, whether or not they block. */

/* When a thread entered its system call. If two threads share a slot, one latency is not measured. */
enum { SYSCALL_ENTRY_SLOTS = 65536 };
struct entry { u64 ids, time; };

INLINE struct entry *entry_of(u32 tid) { return (struct entry *)EXTERN(entries) + tid % SYSCALL_ENTRY_SLOTS; }

PROGRAM(on_call_entry)(u64 *args) {
    if (role_of((void *)args[0], args[1]) != TRANSFERS) return 0;
    struct process *process;
    u64 ids = enabled_ids(bpf_get_current_task_btf(), &process);
    if (ids) *entry_of(ids >> 32) = (struct entry){ids, bpf_ktime_get_ns()};
    return 0;
}

PROGRAM(on_call_exit)(u64 *args) {
    struct pt_regs *regs = (void *)args[0];
    if (role_of(regs, regs->orig_ax) != TRANSFERS) return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = pid_of(task);
    if (!lookup_target(task, pid)) return 0;
    u32 tid = tid_of(task);
    struct entry *entry = entry_of(tid);
    u64 entered = entry->ids == ((u64)tid << 32 | pid) ? entry->time : 0;
    entry->ids = 0;
    struct scratch *scratch = scratch_of(FOR_TRANSFERS);
    if (!scratch || !is_enabled_sched(pid, tid)) return 0;

    identify_file(FOR_TRANSFERS, file_of(task, syscall_arg(regs, 0)));
    if (!scratch->identity) return 0;
    init_header(&scratch->header, TRANSFER, pid, tid);
    scratch->header.word_size = word_size(regs);
    scratch->header.values[0] = entered;
    scratch->header.values[1] = regs->orig_ax;
    scratch->header.values[2] = scratch->identity;
    scratch->header.values[3] = args[1];
    /* Context switches matter more, so the rest of the ring is reserved for them. */
    if (output(&scratch->header, sizeof(struct header), EXTERN(ring_size) / 16 * 13))
        __sync_fetch_and_add(&SHARED->lost_transfers, 1);
    return 0;
}
