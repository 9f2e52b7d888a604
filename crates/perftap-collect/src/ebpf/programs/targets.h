/* Which threads belong to the session. Ids are those of perftap's own pid namespace. */

/* 0 for a task that perftap's namespace cannot see. */
CHECKED_ONCE number_in_namespace(u64 address) {
    struct pid *pid = (void *)address;
    struct upid *numbers = (void *)(address + OFFSET(struct pid, numbers));
    u32 deepest = READ(pid->level);
    for (u32 level = 1; level <= MAX_PID_NS_LEVEL && level <= deepest; level++) {
        struct upid number = READ(numbers[level]);
        if (READ(number.ns->ns.inum) == SUPPLIED(pid_namespace)) return number.nr;
    }
    return 0;
}

INLINE u32 pid_of(struct task_struct *task) {
    if (!SUPPLIED(pid_namespace)) return task->tgid;
    return number_in_namespace((u64)READ(task->signal->pids[PIDTYPE_TGID]));
}

INLINE u32 tid_of(struct task_struct *task) {
    if (!SUPPLIED(pid_namespace)) return task->pid;
    return number_in_namespace((u64)READ(task->thread_pid));
}

INLINE struct process *listed(u32 pid) { return map_lookup(MAP(processes), &pid); }

INLINE void forget(u32 pid) {
    map_delete(MAP(processes), &pid);
    map_delete(MAP(layouts), &pid);
}

/* Silences a process that the service has to judge anew. It stays in the map until the service takes it
 * out: a deletion takes a lock, which the sampler must not do in NMI. */
CHECKED_ONCE estrange(u32 pid) {
    struct process *process = listed(pid);
    if (!process) return 0;
    process->is_estranged = 1;
    struct header header;
    begin(&header, ESTRANGED, pid, 0);
    report(&header, sizeof header);
    return 0;
}

INLINE int differs_from(struct task_struct *task, struct credentials *known) {
    const struct cred *now = task->real_cred;
    /* It is never null, but a verifier that knows of `__rcu` wants to see the check. */
    if (!now) return 1;
    u64 capabilities;
    read_kernel(&capabilities, sizeof capabilities, &now->cap_permitted);
    return ((now->uid.val ^ known->uids[0]) | (now->euid.val ^ known->uids[1]) | (now->suid.val ^ known->uids[2]) |
            (now->gid.val ^ known->gids[0]) | (now->egid.val ^ known->gids[1]) | (now->sgid.val ^ known->gids[2]) |
            (capabilities & ~known->capabilities)) != 0;
}

/* A task's process, if the session follows it. Every record begins here, so under the service none is
 * made of a task that has changed its user or gained a right. */
INLINE struct process *target(struct task_struct *task, u32 pid) {
    struct process *process = listed(pid);
    if (!process || !SUPPLIED(is_lent)) return process;
    if (process->is_estranged) return 0;
    if (!differs_from(task, &process->credentials)) return process;
    estrange(pid);
    return 0;
}

INLINE int is_on(u32 pid, u32 tid) {
    if (!SHARED->is_on) return 0;
    if (!SHARED->has_paused) return 1;
    u32 process[] = {pid, 0}, thread[] = {pid, tid};
    if (map_lookup(MAP(paused), process)) return 0;
    return !map_lookup(MAP(paused), thread);
}

/* From an exec's point of no return until the new program is ready to run. */
INLINE int is_loading(struct task_struct *task) { return task->mm && !task->mm->end_code; }
