/* Tracks the targets' forks, execs, renames and exits. */

INLINE long add_process(u32 pid, struct process *parent) {
    struct process process = {};
    if (parent) {
        process.changes = parent->changes;
        process.mprotect = parent->mprotect;
        process.credentials = parent->credentials;
    }
    long error = bpf_map_update_elem(&processes, &pid, &process, BPF_ANY);
    if (error) __sync_fetch_and_add(&counters.unfollowed, 1);
    return error;
}

SEC("tp_btf/sched_process_fork")
int on_fork(u64 *args) {
    struct task_struct *parent = (void *)args[0], *child = (void *)args[1];
    u32 parent_pid = pid_of(parent), pid = pid_of(child);
    /* A target stays in the map after its exit, for its last samples. Its pid has now been reused. */
    if (pid != parent_pid && lookup_process(pid)) remove_process(pid);
    struct process *process = lookup_target(FOR_TASKS, parent, parent_pid);
    /* Its parent is outside the namespace, as `nsenter` is. The session finds it at its first record. */
    if (!process && config.follows_all && pid && pid != parent_pid) add_process(pid, 0);
    if (!process || !pid) return 0;
    if (pid != parent_pid) {
        if (add_process(pid, process)) return 0;
        struct layout *layout = bpf_map_lookup_elem(&layouts, &parent_pid);
        if (layout) bpf_map_update_elem(&layouts, &pid, layout, BPF_ANY);
        struct frame_chain *chain = bpf_map_lookup_elem(&frame_chains, &parent_pid);
        if (chain) bpf_map_update_elem(&frame_chains, &pid, chain, BPF_ANY);
    }
    struct header header;
    init_header(&header, FOR_TASKS, KIND_FORK, pid, tid_of(child));
    header.payload.fork.parent = (struct thread_id){parent_pid, tid_of(parent)};
    if (output_essential(&header, sizeof header) && pid != parent_pid && !config.follows_all) remove_process(pid);
    return 0;
}

SEC("tp_btf/task_rename")
int on_rename(u64 *args) {
    struct task_struct *task = (void *)args[0];
    u32 pid = pid_of(task);
    if (!lookup_target(FOR_TASKS, task, pid) || is_in_exec(task)) return 0;
    struct header header;
    init_header(&header, FOR_TASKS, KIND_COMM, pid, tid_of(task));
    bpf_probe_read_kernel_str(header.payload.comm.comm, TASK_COMM_LEN, (void *)args[1]);
    output_essential(&header, sizeof header);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *args) {
    struct task_struct *task = (void *)args[0];
    u32 pid = pid_of(task);
    if (!lookup_target(FOR_TASKS, task, pid)) return 0;
    u32 tid = tid_of(task);
    forget_sums(pid, tid);
    struct header header;
    init_header(&header, FOR_TASKS, KIND_EXIT, pid, tid);
    output_essential(&header, sizeof header);
    return 0;
}

/* Removes a name from the `awaited` map, so that only one process matches it. Returns its number. */
INLINE u32 claim(const void *text) {
    struct name name = {};
    bpf_probe_read_kernel_str(&name, sizeof name, text);
    u32 *entry = bpf_map_lookup_elem(&awaited, &name);
    u32 number = entry ? *entry : 0;
    return number && !bpf_map_delete_elem(&awaited, &name) ? number : 0;
}

static long find_basename(u64 index, struct walker *walker) {
    u8 byte = walker->scratch->block[index & (PAGE_SIZE - 1)];
    if (byte == '/') walker->scratch->used = index + 1;
    return byte ? LOOP_CONTINUE : LOOP_BREAK;
}

/* Claims the path in `block`, or its basename. */
GLOBAL_FUNC claim_path(u32 slot) {
    struct walker walker = {scratch_of(slot)};
    if (!walker.scratch) return 0;
    walker.scratch->used = 0;
    bpf_loop(PAGE_SIZE, find_basename, &walker, 0);
    return claim(walker.scratch->block) ?: claim(&walker.scratch->block[walker.scratch->used & (PAGE_SIZE - 1)]);
}

/* The number of an awaited name that matches the new program's exec path, `comm`, executable or `argv[0]`. */
INLINE u32 claim_program(struct scratch *scratch, struct task_struct *task, struct linux_binprm *program) {
    struct file *executable = READ(task->mm->exe_file);
    const void *names[] = {program->filename, task->comm, READ(READ(executable->f_path.dentry)->d_name.name)};
#pragma unroll
    for (int index = 0; index < 3; index++) {
        bpf_probe_read_kernel_str(scratch->block, PAGE_SIZE, names[index]);
        u32 number = claim_path(FOR_TASKS);
        if (number) return number;
    }
    bpf_probe_read_user_str(scratch->block, PAGE_SIZE, task->mm->arg_start);
    return claim_path(FOR_TASKS);
}

/* A short program has exited before these could be read from /proc. */
INLINE void send_exec_details(struct scratch *scratch, struct task_struct *task, u32 pid) {
    u64 start = task->mm->arg_start, size = config.sends_arguments ? task->mm->arg_end - start : 0;
    if (size > PAGE_SIZE) size = PAGE_SIZE;
    barrier_var(size);
    init_header(&scratch->block_header, FOR_TASKS, KIND_EXEC_DETAILS, pid, pid);
    scratch->block_header.payload.exec_details.uid = (u32)bpf_get_current_uid_gid();
    scratch->block_header.payload.exec_details.cgroup_id = bpf_get_current_cgroup_id();
    if (size <= PAGE_SIZE && !bpf_probe_read_user(scratch->block, size, start))
        output_droppable(&scratch->block_header, sizeof(struct header) + size);
}

/* Runs when the new program is in memory, just before its first instruction. */
SEC("tp_btf/sched_process_exec")
int on_exec(u64 *args) {
    struct task_struct *task = (void *)args[0];
    struct linux_binprm *program = (void *)args[2];
    struct scratch *scratch = scratch_of(FOR_TASKS);
    u32 pid = pid_of(task), number = 0;
    if (!scratch || !pid) return 0;
    if (controls.has_awaited && !lookup_process(pid)) {
        number = claim_program(scratch, task, program);
        if (number) add_process(pid, 0);
    }
    struct process *process = lookup_target(FOR_TASKS, task, pid);
    if (!process) return 0;
    forget_sums(pid, pid);
    /* A program that its user may run but not read. */
    if (checks_creds() && program->interp_flags & BINPRM_FLAGS_ENFORCE_NONDUMP) {
        mark_creds_changed(FOR_TASKS, pid);
        return 0;
    }
    process->changes++;
    process->last_store = process->mprotect.end = 0;
    bpf_map_delete_elem(&frame_chains, &pid);

    struct header header;
    init_header(&header, FOR_TASKS, number ? KIND_EXEC_MATCH : KIND_EXEC, pid, pid);
    struct task_struct *parent = task->real_parent;
    header.payload.exec.parent_pid = parent ? pid_of(parent) : 0;
    header.payload.exec.awaited = number;
    header.payload.exec.cpu_time = task->se.sum_exec_runtime + task->signal->sum_sched_runtime;
    bpf_probe_read_kernel_str(header.payload.exec.comm, TASK_COMM_LEN, task->comm);
    if (output_essential(&header, sizeof header) && number) remove_process(pid);
    send_exec_details(scratch, task, pid);
    /* If the maple tree has an unexpected layout, the session reads the mappings from /proc. */
    if (!report_code(FOR_TASKS, 0, -1, 0)) __sync_fetch_and_add(&counters.lost_sideband, 1);
    return 0;
}
