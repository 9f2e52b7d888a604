/* Concurrency mode: the targets' reads and writes, whether or not they block. */

/* When a thread entered its system call. If two threads share a slot, one latency is not measured. */
enum { SYSCALL_ENTRY_SLOTS = 65536 };
struct syscall_entry { u64 ids, time; };
MAP(syscall_entries, BPF_MAP_TYPE_ARRAY, u32, struct syscall_entry, SYSCALL_ENTRY_SLOTS, 0);

INLINE struct syscall_entry *entry_of(u32 tid) {
    u32 index = tid % SYSCALL_ENTRY_SLOTS;
    return bpf_map_lookup_elem(&syscall_entries, &index);
}

SEC("tp_btf/sys_enter")
int on_sys_enter(u64 *args) {
    if (role_of((void *)args[0], args[1]) != SYSCALL_ROLE_TRANSFERS) return 0;
    struct process *process;
    u64 ids = enabled_ids(FOR_TRANSFERS, bpf_get_current_task_btf(), &process);
    struct syscall_entry *entry = ids ? entry_of(ids >> 32) : 0;
    if (entry) *entry = (struct syscall_entry){ids, bpf_ktime_get_ns()};
    return 0;
}

SEC("tp_btf/sys_exit")
int on_sys_exit(u64 *args) {
    struct pt_regs *regs = (void *)args[0];
    if (role_of(regs, regs->orig_ax) != SYSCALL_ROLE_TRANSFERS) return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = pid_of(task);
    if (!lookup_target(FOR_TRANSFERS, task, pid)) return 0;
    u32 tid = tid_of(task);
    struct syscall_entry *entry = entry_of(tid);
    if (!entry) return 0;
    u64 entered = entry->ids == ((u64)tid << 32 | pid) ? entry->time : 0;
    entry->ids = 0;
    struct scratch *scratch = scratch_of(FOR_TRANSFERS);
    if (!scratch || !is_enabled_sched(pid, tid)) return 0;

    identify_file(FOR_TRANSFERS, file_of(task, syscall_arg(regs, 0)));
    if (!scratch->identity) return 0;
    init_header(&scratch->header, FOR_TRANSFERS, KIND_TRANSFER, pid, tid);
    scratch->header.word_size = word_size(regs);
    scratch->header.payload.transfer = (struct transfer){
        .entered = entered, .syscall_nr = regs->orig_ax, .identity = scratch->identity, .result = args[1]};
    /* Context switches matter more, so the rest of the ring is reserved for them. */
    if (output(&scratch->header, sizeof(struct header), 13)) __sync_fetch_and_add(&counters.lost_transfers, 1);
    return 0;
}
