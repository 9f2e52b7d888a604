/* Samples the CPU time of wake-ups, which no tick can see.
 *
 * The kernel charges a woken thread from the moment it is enqueued (`rq_clock_skip_update`). Until the
 * context switch the current task is still the idle task, for up to 30 us in a virtual machine. */

enum {
    /* A larger difference between the two clocks is steal time or an interrupt. */
    MAX_WAKEUP_TIME = 200000,
    MAX_UNCHARGED_TIME = 5000,
    /* About what a sleep costs with interrupts off. No clock that a program can read measures it. */
    IRQS_OFF_TIME = 2000,
    /* In sampling periods. The ticks of a longer run hardly depend on when it began. */
    MAX_SHORT_RUN = 8,
    /* Also in sampling periods. Once short runs add up to this, irregular timers are no noisier than a
     * periodic one. */
    MAX_SHORT_TIME = 200,
};

/* Asks for irregular timers if the ticks in short runs differ from their time by three standard
 * deviations. Both are counted in sixteenths of a period. */
INLINE void check_periodic_timer(struct scratch *scratch, u64 on_cpu) {
    if (on_cpu >= config.weight * MAX_SHORT_RUN || counters.needs_irregular_timer) return;
    s64 expected = (scratch->short_runs.time += on_cpu) * 16 / config.weight;
    s64 seen = (scratch->short_runs.ticks += scratch->run.ticks) * 16;
    s64 variance = 16 * ((seen > expected ? seen : expected) + 16);
    if ((seen - expected) * (seen - expected) > 9 * variance || expected > 16 * MAX_SHORT_TIME)
        counters.needs_irregular_timer = 1;
}

/* The stack of a thread's next sleep is used for the sleep that it was woken from, whose stack is gone by
 * now. */
INLINE void end_run(void *ctx, struct scratch *scratch, struct task_struct *task, u64 now, int sleeps) {
    s64 on_cpu = now - scratch->run.start, period = config.weight;
    s64 unseen = task->se.sum_exec_runtime - scratch->run.sum_exec_runtime - on_cpu;
    if (unseen > MAX_WAKEUP_TIME) unseen = MAX_WAKEUP_TIME;
    if (unseen < -MAX_UNCHARGED_TIME) unseen = -MAX_UNCHARGED_TIME;
    scratch->run.unsampled += unseen;
    /* Clamp it, so that the next sleeping thread is not charged for tasks that never sleep. */
    if (scratch->run.unsampled > 2 * period) scratch->run.unsampled = 2 * period;
    if (scratch->run.unsampled < -period) scratch->run.unsampled = -period;
    if (!sleeps || task->flags & PF_EXITING) return;
    check_periodic_timer(scratch, on_cpu);
    /* A random threshold avoids lockstep with a loop. */
    if (!scratch->run.threshold) scratch->run.threshold = (u64)period / 2 + bpf_get_prandom_u32() % (u64)period;
    s64 measured = scratch->run.unsampled > 0 ? scratch->run.unsampled : 0;
    if (measured + (s64)++scratch->run.sleeps * IRQS_OFF_TIME < scratch->run.threshold) return;

    u32 pid = pid_of(task), tid = tid_of(task);
    struct process *process = lookup_target(FOR_SWITCHES, task, pid);
    init_header(&scratch->header, FOR_SWITCHES, KIND_SAMPLE, pid, tid);
    scratch->header.payload.sample.weight = measured;
    scratch->header.payload.sample.sleeps = scratch->run.sleeps;
    scratch->run.unsampled -= measured;
    scratch->run.threshold = scratch->run.sleeps = 0;
    if (process && is_enabled(pid, tid)) output_sample(ctx, scratch, FOR_SWITCHES, process);
}

/* `begins` says whether the next thread is a target's. `now` may be 0. */
INLINE void time_switch(u64 *args, struct scratch *scratch, int begins, u64 now) {
    struct task_struct *prev = (void *)args[1], *next = (void *)args[2];
    int ends = scratch->run.thread && scratch->run.thread == prev->pid;
    scratch->run.thread = 0;
    if (!(ends | begins)) return;
    if (!now) now = bpf_ktime_get_ns();
    if (ends) end_run(args, scratch, prev, now, !(u8)args[0] && prev->__state);
    if (!begins) return;
    scratch->run.thread = next->pid;
    scratch->run.start = now;
    scratch->run.ticks = 0;
    scratch->run.sum_exec_runtime = next->se.sum_exec_runtime;
}

/* Where `on_switch` is attached, that does this too: running a second program costs more than its work. */
SEC("tp_btf/sched_switch")
int time_wakeups(u64 *args) {
    struct task_struct *next = (void *)args[2];
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    if (scratch) time_switch(args, scratch, next->pid && lookup_process(pid_of(next)), 0);
    return 0;
}
