/* Concurrency mode: the targets' reads and writes, whether or not they block. */

/* When a thread entered its call. Should two threads meet in one place, a latency goes unmeasured. */
enum { MOST_IN_CALLS = 65536 };
struct entry { u64 ids, time; };

INLINE struct entry *entry_of(u32 tid) { return (struct entry *)SUPPLIED(entries) + tid % MOST_IN_CALLS; }

PROGRAM(on_call_entry)(u64 *arguments) {
    if (role_of((void *)arguments[0], arguments[1]) != TRANSFERS) return 0;
    struct process *process;
    u64 ids = watched(current_task(), &process);
    if (ids) *entry_of(ids >> 32) = (struct entry){ids, monotonic_time()};
    return 0;
}

PROGRAM(on_call_exit)(u64 *arguments) {
    struct registers *registers = (void *)arguments[0];
    if (role_of(registers, registers->call_number) != TRANSFERS) return 0;
    struct task_struct *task = current_task();
    u32 pid = pid_of(task);
    if (!target(task, pid)) return 0;
    u32 tid = tid_of(task);
    struct entry *entry = entry_of(tid);
    u64 entered = entry->ids == ((u64)tid << 32 | pid) ? entry->time : 0;
    entry->ids = 0;
    struct scratch *scratch = scratch_of(FOR_TRANSFERS);
    if (!scratch || !is_watched(pid, tid)) return 0;

    identify(FOR_TRANSFERS, file_of(task, argument(registers, 0)));
    if (!scratch->identity) return 0;
    begin(&scratch->header, TRANSFER, pid, tid);
    scratch->header.word_size = word_size(registers);
    scratch->header.values[0] = entered;
    scratch->header.values[1] = registers->call_number;
    scratch->header.values[2] = scratch->identity;
    scratch->header.values[3] = arguments[1];
    /* The switches matter more, and get the rest of the ring. */
    if (output(&scratch->header, sizeof(struct header), SUPPLIED(ring_size) / 16 * 13))
        __sync_fetch_and_add(&SHARED->lost_transfers, 1);
    return 0;
}
