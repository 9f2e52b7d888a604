/* The programs that the sampling event runs, on every CPU and for every process. */

/* Selects one event at a random position in each run of N. That avoids lockstep with a loop and, unlike an
 * independent random choice per event, keeps the total exact. */
INLINE int is_selected(struct scratch *scratch) {
    u32 run = config.one_in, position = scratch->subsample.position;
    if (position == 0) scratch->subsample.chosen = bpf_get_prandom_u32() % run;
    scratch->subsample.position = position + 1 < run ? position + 1 : 0;
    return position == scratch->subsample.chosen;
}

/* A number that changes whenever the CPU may have been idle. */
INLINE u64 idle_stamp(struct task_struct *task) {
    if (bpf_core_field_exists(struct sched_entity, cfs_rq)) task = task->se.cfs_rq->rq->idle;
    return task->pid + ((task->nvcsw + task->nivcsw) << 32);
}

/* The duration of a cycle period depends on the clock rate. It can be measured whenever the CPU has been
 * busy from one sample to the next. Until then, it follows the changes that perftap makes to the period. */
INLINE void measure_cycle_period(struct bpf_perf_event_data *ctx) {
    struct scratch *scratch = scratch_of(FOR_SAMPLES);
    if (!scratch) return;
    u64 period = ctx->sample_period, before = scratch->tick.period;
    if (before && before != period) scratch->tick.weight = (scratch->tick.weight ?: config.weight) * period / before;
    scratch->tick.period = period;
    u64 now = bpf_ktime_get_ns(), passed = now - scratch->tick.time, idle_now = idle_stamp(bpf_get_current_task_btf());
    if (scratch->tick.idle_stamp == idle_now && passed < config.weight * 8) scratch->tick.weight = passed;
    scratch->tick.time = now;
    scratch->tick.idle_stamp = idle_now;
}

INLINE void output_sample(void *ctx, struct scratch *scratch, u32 slot, struct process *process) {
    if (!output_with_stack(ctx, scratch, slot, process)) return;
    __sync_fetch_and_add(&process->lost_samples, 1);
    __sync_fetch_and_add(&counters.lost_samples, 1);
}

/* Irregular timers keep their periods. */
INLINE void weigh_tick(void *ctx) {
    struct scratch *scratch = scratch_of(FOR_SAMPLES);
    if (scratch) scratch->tick.weight = bpf_get_attach_cookie(ctx) ? controls.timer_weight : 0;
}

/* Returns whether to drop this tick. A CPU's periodic timer is ignored from the first tick of an irregular
 * one. Only the BPF cookie distinguishes them, since the period in the context can vary. */
INLINE int count_tick(void *ctx) {
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    if (!scratch) return 0;
    scratch->run.ticks++;
    if (bpf_get_attach_cookie(ctx)) return scratch->tick.is_irregular;
    scratch->tick.is_irregular = 1;
    return 0;
}

INLINE void sample(void *ctx, int is_syscall, u64 syscall_nr) {
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = pid_of(task);
    struct process *process = lookup_target(FOR_SAMPLES, task, pid);
    if (!process) return;
    u32 tid = tid_of(task);
    struct scratch *scratch = scratch_of(FOR_SAMPLES);
    if (!scratch || !is_enabled(pid, tid) || !is_selected(scratch)) return;

    /* A thread keeps running for a while after its exit has been reported. */
    init_header(&scratch->header, FOR_SAMPLES, KIND_SAMPLE, pid, task->flags & PF_EXITING ? 0 : tid);
    scratch->header.payload.sample.weight = scratch->tick.weight ?: config.weight;
    scratch->header.payload.sample.syscall_nr = syscall_nr;
    /* The kernel's frames at the entry of a system call are always the same. */
    long size = is_syscall ? 0 : bpf_get_stack(ctx, scratch->words, MAX_KERNEL_FRAMES * 8, 0);
    if (size > 0) scratch->header.kernel_frames = (u64)size / 8;
    output_sample(ctx, scratch, FOR_SAMPLES, process);
}

SEC("perf_event")
int on_event(void *ctx) {
    if (config.counts_cycles) measure_cycle_period(ctx);
    if (config.is_timer && count_tick(ctx)) return 0;
    if (config.is_timer) weigh_tick(ctx);
    sample(ctx, 0, 0);
    return 0;
}

SEC("tp_btf/sys_enter")
int on_syscall(u64 *args) {
    sample(args, 1, args[1]);
    return 0;
}

/* Returning 0 would hide the tracepoint from every other perf event that records it. */
SEC("tracepoint")
int on_tracepoint(void *ctx) {
    sample(ctx, 0, 0);
    return 1;
}
