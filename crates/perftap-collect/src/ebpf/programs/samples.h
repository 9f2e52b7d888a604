/* The programs that the sampling event runs, on every CPU and for every process. */

/* One event at a random place in each run of N. That cannot fall into step with a loop, and unlike a
 * throw of the dice for each event it keeps the total exact. */
INLINE int is_drawn(struct scratch *scratch) {
    u32 run = SUPPLIED(one_in), position = scratch->draw.position;
    if (position == 0) scratch->draw.chosen = random_number() % run;
    scratch->draw.position = position + 1 < run ? position + 1 : 0;
    return position == scratch->draw.chosen;
}

/* A number that changes whenever the CPU may have been idle. */
INLINE u64 rests(struct task_struct *task) {
    if (HAS(struct sched_entity, cfs_rq)) task = task->se.cfs_rq->rq->idle;
    return task->pid + ((task->nvcsw + task->nivcsw) << 32);
}

/* How long a number of cycles takes follows the clock rate. It shows whenever the CPU has been busy
 * from one sample to the next. */
INLINE void time_cycles(void) {
    struct scratch *scratch = scratch_of(FOR_SAMPLES);
    if (!scratch) return;
    u64 now = monotonic_time(), passed = now - scratch->tick.time, rested = rests(current_task());
    if (scratch->tick.rests == rested && passed < SUPPLIED(weight) * 8) scratch->tick.weight = passed;
    scratch->tick.time = now;
    scratch->tick.rests = rested;
}

INLINE void offer_sample(void *context, struct scratch *scratch, u32 slot, struct process *process) {
    if (!offer_with_stack(context, scratch, slot, process)) return;
    __sync_fetch_and_add(&process->lost_samples, 1);
    __sync_fetch_and_add(&SHARED->lost_samples, 1);
}

/* Returns whether to drop it. A CPU's periodic timer ends at the first tick of an irregular one. Only
 * its cookie tells which is which: the period in the context can vary. */
INLINE int count_tick(void *context) {
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    if (!scratch) return 0;
    scratch->run.ticks++;
    if (get_attach_cookie(context)) return scratch->tick.is_irregular;
    scratch->tick.is_irregular = 1;
    return 0;
}

INLINE void sample(void *context, int is_call, u64 call_number) {
    struct task_struct *task = current_task();
    u32 pid = pid_of(task);
    struct process *process = target(task, pid);
    if (!process) return;
    u32 tid = tid_of(task);
    struct scratch *scratch = scratch_of(FOR_SAMPLES);
    if (!scratch || !is_on(pid, tid) || !is_drawn(scratch)) return;

    /* A thread goes on working after its exit has been reported. */
    begin(&scratch->header, SAMPLE, pid, task->flags & PF_EXITING ? 0 : tid);
    scratch->header.values[0] = scratch->tick.weight ?: SUPPLIED(weight);
    scratch->header.values[1] = call_number;
    /* The kernel's frames at the entry of a system call are always the same. */
    long size = is_call ? 0 : get_stack(context, scratch->words, MOST_KERNEL_FRAMES * 8, 0);
    if (size > 0) scratch->header.kernel_frames = (u64)size / 8;
    offer_sample(context, scratch, FOR_SAMPLES, process);
}

PROGRAM(on_event)(void *context) {
    if (SUPPLIED(counts_cycles)) time_cycles();
    if (SUPPLIED(is_timer) && count_tick(context)) return 0;
    sample(context, 0, 0);
    return 0;
}

PROGRAM(on_call)(u64 *arguments) {
    sample(arguments, 1, arguments[1]);
    return 0;
}

/* Any other result would hide the tracepoint from everyone else who records it. */
PROGRAM(on_tracepoint)(void *context) {
    sample(context, 0, 0);
    return 1;
}
