/* Samples the CPU time of wake-ups, which no tick can see.
 *
 * The kernel charges a woken thread from the moment it is enqueued (`rq_clock_skip_update`). Until the
 * context switch the current task is still the idle task, for up to 30 us in a virtual machine. */

enum {
    /* A longer difference between the two clocks is steal time or an interrupt. */
    MAX_WAKEUP_TIME = 200000,
    MAX_UNCHARGED_TIME = 5000,
    /* About what a sleep costs with interrupts off. No clock that a program can read measures it. */
    IRQS_OFF_TIME = 2000,
    /* In sampling periods. The ticks of a longer run hardly depend on when it began. */
    MAX_SHORT_RUN = 8,
    /* In sampling periods too. With so much time in short runs, their noise is that of any timer. */
    MAX_SHORT_TIME = 200,
};

/* Asks for irregular timers if the ticks in short runs differ from their time by three standard
 * deviations. Both are counted in sixteenths of a period. */
INLINE void check_periodic_timer(struct scratch *scratch, u64 on_cpu) {
    if (on_cpu >= SUPPLIED(weight) * MAX_SHORT_RUN || SHARED->wants_irregular) return;
    s64 expected = (scratch->short_runs.time += on_cpu) * 16 / SUPPLIED(weight);
    s64 seen = (scratch->short_runs.ticks += scratch->run.ticks) * 16;
    s64 variance = 16 * ((seen > expected ? seen : expected) + 16);
    if ((seen - expected) * (seen - expected) > 9 * variance || expected > 16 * MAX_SHORT_TIME)
        SHARED->wants_irregular = 1;
}

/* A thread's next sleep stands in for the one that it was woken from, whose stack is gone by now. */
INLINE void end_run(void *context, struct scratch *scratch, struct task_struct *task, u64 now, int sleeps) {
    s64 on_cpu = now - scratch->run.start, period = SUPPLIED(weight);
    s64 unseen = task->se.sum_exec_runtime - scratch->run.sum_exec_runtime - on_cpu;
    if (unseen > MAX_WAKEUP_TIME) unseen = MAX_WAKEUP_TIME;
    if (unseen < -MAX_UNCHARGED_TIME) unseen = -MAX_UNCHARGED_TIME;
    scratch->run.unsampled += unseen;
    /* What tasks that never sleep leave behind is not the next sleeper's. */
    if (scratch->run.unsampled > 2 * period) scratch->run.unsampled = 2 * period;
    if (scratch->run.unsampled < -period) scratch->run.unsampled = -period;
    if (!sleeps || task->flags & PF_EXITING) return;
    check_periodic_timer(scratch, on_cpu);
    /* A random threshold cannot fall into step with a loop. */
    if (!scratch->run.threshold) scratch->run.threshold = (u64)period / 2 + random_number() % (u64)period;
    s64 measured = scratch->run.unsampled > 0 ? scratch->run.unsampled : 0;
    if (measured + (s64)++scratch->run.sleeps * IRQS_OFF_TIME < scratch->run.threshold) return;

    u32 pid = pid_of(task), tid = tid_of(task);
    struct process *process = target(task, pid);
    begin(&scratch->header, SAMPLE, pid, tid);
    scratch->header.values[0] = measured;
    scratch->header.values[2] = scratch->run.sleeps;
    scratch->run.unsampled -= measured;
    scratch->run.threshold = scratch->run.sleeps = 0;
    if (process && is_on(pid, tid)) offer_sample(context, scratch, FOR_SWITCHES, process);
}

PROGRAM(on_run_edge)(u64 *arguments) {
    struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    if (!scratch) return 0;
    int ends = scratch->run.thread && scratch->run.thread == previous->pid;
    int begins = next->pid && listed(pid_of(next));
    scratch->run.thread = 0;
    if (!(ends | begins)) return 0;
    u64 now = monotonic_time();
    if (ends) end_run(arguments, scratch, previous, now, !(u8)arguments[0] && previous->__state);
    if (!begins) return 0;
    scratch->run.thread = next->pid;
    scratch->run.start = now;
    scratch->run.ticks = 0;
    scratch->run.sum_exec_runtime = next->se.sum_exec_runtime;
    return 0;
}
