/* Follows the targets' forks, execs, names and exits. */

struct named {
    struct header header;
    char name[16];
};

INLINE long follow(u32 pid, struct process *parent) {
    struct process process = {};
    if (parent) {
        process.changes = parent->changes;
        process.mprotect = parent->mprotect;
        process.credentials = parent->credentials;
    }
    long error = map_update(MAP(processes), &pid, &process, BPF_ANY);
    if (error) __sync_fetch_and_add(&SHARED->unfollowed, 1);
    return error;
}

PROGRAM(on_fork)(u64 *arguments) {
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    u32 parent_pid = pid_of(parent), pid = pid_of(child);
    /* A target stays listed after its end, for its last samples. Its number now means another. */
    if (pid != parent_pid && listed(pid)) forget(pid);
    struct process *process = target(parent, parent_pid);
    if (!process) return 0;
    if (pid != parent_pid) {
        if (follow(pid, process)) return 0;
        struct layout *layout = map_lookup(MAP(layouts), &parent_pid);
        if (layout) map_update(MAP(layouts), &pid, layout, BPF_ANY);
    }
    struct header header;
    begin(&header, FORK, pid, tid_of(child));
    header.values[0] = parent_pid;
    header.values[1] = tid_of(parent);
    if (report(&header, sizeof header) && pid != parent_pid) forget(pid);
    return 0;
}

PROGRAM(on_rename)(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    u32 pid = pid_of(task);
    if (!target(task, pid) || is_loading(task)) return 0;
    struct named record = {};
    begin(&record.header, NAMED, pid, tid_of(task));
    read_kernel_text(record.name, sizeof record.name, (void *)arguments[1]);
    report(&record, sizeof record);
    return 0;
}

PROGRAM(on_exit)(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    u32 pid = pid_of(task);
    if (!target(task, pid)) return 0;
    struct header header;
    begin(&header, EXIT, pid, tid_of(task));
    report(&header, sizeof header);
    return 0;
}

/* Takes a name off the awaited ones, so that only one process is caught by it. Returns its number. */
INLINE u32 claim(const void *text) {
    struct name name = {};
    read_kernel_text(&name, sizeof name, text);
    u32 *entry = map_lookup(MAP(awaited), &name);
    u32 number = entry ? *entry : 0;
    return number && !map_delete(MAP(awaited), &name) ? number : 0;
}

static long find_base_name(u64 index, struct walker *walker) {
    u8 byte = walker->scratch->block[index & (PAGE - 1)];
    if (byte == '/') walker->scratch->used = index + 1;
    return byte ? GO_ON : STOP;
}

/* Claims the path that is in `block`, or its last part. */
CHECKED_ONCE claim_path(u32 slot) {
    struct walker walker = {scratch_of(slot)};
    if (!walker.scratch) return 0;
    walker.scratch->used = 0;
    loop(PAGE, find_base_name, &walker, 0);
    return claim(walker.scratch->block) ?: claim(&walker.scratch->block[walker.scratch->used & (PAGE - 1)]);
}

/* The number of an awaited name that the new program has: as it was run, as its `comm`, as its
 * executable or as its first argument. */
INLINE u32 claim_program(struct scratch *scratch, struct task_struct *task, struct linux_binprm *program) {
    struct file *executable = READ(task->mm->exe_file);
    const void *names[] = {program->filename, task->comm, READ(READ(executable->f_path.dentry)->d_name.name)};
#pragma unroll
    for (int index = 0; index < 3; index++) {
        read_kernel_text(scratch->block, PAGE, names[index]);
        u32 number = claim_path(FOR_EXECS);
        if (number) return number;
    }
    read_user_text(scratch->block, PAGE, task->mm->arg_start);
    return claim_path(FOR_EXECS);
}

/* Runs when the new program is in memory, just before its first instruction. */
PROGRAM(on_exec)(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    struct linux_binprm *program = (void *)arguments[2];
    struct scratch *scratch = scratch_of(FOR_EXECS);
    u32 pid = pid_of(task), awaited = 0;
    if (!scratch || !pid) return 0;
    if (SHARED->has_awaited && !listed(pid)) {
        awaited = claim_program(scratch, task, program);
        if (awaited) follow(pid, 0);
    }
    struct process *process = target(task, pid);
    if (!process) return 0;
    /* A program that its user may run but not read. */
    if (SUPPLIED(is_lent) && program->interp_flags & BINPRM_FLAGS_ENFORCE_NONDUMP) {
        estrange(pid);
        return 0;
    }
    process->changes++;
    process->last_store = process->mprotect.end = 0;

    struct named record = {};
    begin(&record.header, awaited ? CAUGHT : EXEC, pid, pid);
    struct task_struct *parent = task->real_parent;
    record.header.values[0] = parent ? pid_of(parent) : 0;
    record.header.values[1] = awaited;
    record.header.values[2] = task->se.sum_exec_runtime + task->signal->sum_sched_runtime;
    read_kernel_text(record.name, sizeof record.name, task->comm);
    if (report(&record, sizeof record) && awaited) forget(pid);
    /* If the tree is not as we know it, the session reads the mappings from /proc. */
    if (!report_code(FOR_EXECS, 0, -1, 0)) __sync_fetch_and_add(&SHARED->lost_reports, 1);
    return 0;
}
